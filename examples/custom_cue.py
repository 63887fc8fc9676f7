"""A cue of your own: one class, named in the config. Run it as `python custom_cue.py [HYDRA OVERRIDE ...]`."""

import sys

import pml_torch
from pml_torch.cli.main import main


class Brightness(pml_torch.Cue):
    def pairwise(self, scene):
        """[m] ≥ 0: separating two superpixels costs more the nearer their lightness is."""
        p, q = scene.graph.edges.T
        return scene.graph.length * (-(scene.colour[p, 0] - scene.colour[q, 0]).abs() / 10).exp()


if __name__ == "__main__":
    cues = "model.cues=[location,custom_cue.Brightness]"
    status = main(["train", "data=shapes", "model=fast", "learner=joint", cues, "out=runs/brightness", *sys.argv[1:]])
    if status == 0:
        # A checkpoint never imports code, so the class is handed to `load`.
        print(pml_torch.load("runs/brightness", cues=[Brightness]).cue_weights)
    sys.exit(status)
