kind: voc
root: data
download: true
