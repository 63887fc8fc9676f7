const $ = selector => document.querySelector(selector);
const data = JSON.parse($("#data").textContent), [height, width] = data.size;
const INSIDE = 0.9, STEP = 1.1; // a part has this share of itself in its whole, which is this many times its size
const BACKDROP = 1 / 3; // of the image
const ROWS_AT_ONCE = 200, SLIP = 5, LARGEST_PIXEL = 32;

// The masks. The image is a sequence of runs, row after row, each within one object and one superpixel.

async function unpack(text) {
  const packed = new Blob([Uint8Array.from(atob(text), letter => letter.charCodeAt(0))]);
  return new Response(packed.stream().pipeThrough(new DecompressionStream("deflate"))).arrayBuffer();
}
const [starts, objectOf, superpixelOf] = (await Promise.all(data.runs.map(unpack))).map(bytes => new Uint32Array(bytes));
const end = run => starts[run + 1] ?? width * height;

function runAt(pixel) {
  let low = 0, high = starts.length - 1;
  while (low < high) {
    const middle = (low + high + 1) >> 1;
    if (starts[middle] <= pixel) low = middle; else high = middle - 1;
  }
  return low;
}

const objects = data.objects.id.map((id, row) => ({
  name: `object ${id}`, row, score: data.objects.score[row], area: data.objects.area[row], has: run => objectOf[run] === id,
}));
const members = data.proposals && new Uint8Array(await unpack(data.proposals.members));
const proposals = (data.proposals?.score ?? []).map((score, rank, all) => {
  const { area, iou, kind } = data.proposals, first = rank * members.length / all.length;
  const covers = superpixel => members[first + (superpixel >> 3)] >> (7 - (superpixel & 7)) & 1;
  return { name: `rank ${rank + 1}`, score, area: area[rank], iou: iou[rank], kind: kind[rank], covers, has: run => covers(superpixelOf[run]) };
});

function masksAt(run) {
  return [...objectOf[run] ? [objects[objectOf[run] - 1]] : [], ...proposals.filter(mask => mask.has(run))];
}

/** The object there, unless it is a backdrop such as a table top. Else the mask that scores best for its width. */
function likeliest(masks) {
  const merit = mask => !mask.covers && mask.area < BACKDROP * width * height ? Infinity : mask.score / Math.sqrt(mask.area);
  return masks.reduce((best, mask) => merit(mask) > merit(best) ? mask : best, masks[0]);
}

/** Of `masks`, the nearest in size that holds `mask` (direction 1) or lies within it (direction -1). */
function relative(mask, masks, direction) {
  const areas = new Map();
  for (let run = 0; run < starts.length; run++) {
    if (mask.has(run)) areas.set(superpixelOf[run], (areas.get(superpixelOf[run]) ?? 0) + end(run) - starts[run]);
  }
  const shared = other => [...areas].reduce((sum, [superpixel, area]) => sum + area * other.covers(superpixel), 0);
  return masks
    .filter(other => other.covers && (other.area / mask.area) ** direction >= STEP)
    .sort((a, b) => direction * (a.area - b.area))
    .find(other => shared(other) >= INSIDE * Math.min(other.area, mask.area));
}

function save(mask) {
  const sheet = Object.assign(document.createElement("canvas"), { width, height }), ink = sheet.getContext("2d");
  ink.fillRect(0, 0, width, height);
  ink.fillStyle = "#fff";
  for (let run = 0; run < starts.length; run++) {
    if (!mask.has(run)) continue;
    for (let y = Math.floor(starts[run] / width); y * width < end(run); y++) {
      ink.fillRect(starts[run] - y * width, y, end(run) - starts[run], 1);
    }
  }
  sheet.toBlob(blob => {
    const download = `${data.name.replace(/\.[^./]*$/, "")} ${mask.name}.png`.replace(/[ /]/g, "-");
    Object.assign(document.createElement("a"), { href: URL.createObjectURL(blob), download }).click();
  });
}

// What is shown. `point` is the image's pixel that the list is about, and `trail` the steps taken from it.

let point, held = false, listed = [], shown, trail = [];
const view = { zoom: 1, x: width / 2, y: height / 2 }; // x, y: the image's point in the middle of the canvas

// The picture. Masks are sampled at the screen's pixels, so outlines are sharp at any zoom.

async function load(source) {
  const image = Object.assign(new Image(), { src: source });
  await image.decode();
  return image;
}
const layers = await Promise.all([data.photo, ...data.maps.map(map => map[2])].map(load));
const canvas = $("canvas"), pen = canvas.getContext("2d"), film = document.createElement("canvas");
canvas.style.aspectRatio = `${width} / ${Math.max(height, width / 4)}`;
let scale, left, top, sampled; // canvas pixels an image pixel; the image's corner on the canvas; each canvas pixel's run

const rgba = (colour, alpha) => (alpha << 24 | colour[2] << 16 | colour[1] << 8 | colour[0]) >>> 0;
const hue = turn => [5, 3, 1].map(n => (n + 6 * turn) % 6).map(k => 255 - 217 * Math.max(0, Math.min(k, 4 - k, 1)));
const colours = [null, ...objects].map((_, id) => rgba(hue((0.08 + 0.618 * id) % 1), 0));
const BLUE = [40, 150, 255], ORANGE = [255, 140, 0], WHITE = [255, 255, 255], GREEN = [0, 220, 130];

function layOut() {
  const density = Math.min(devicePixelRatio, 2), box = canvas.getBoundingClientRect();
  const columns = canvas.width = film.width = Math.max(1, Math.round(box.width * density));
  const rows = canvas.height = film.height = Math.max(1, Math.round(box.height * density));
  scale = view.zoom * Math.min(columns / width, rows / height);
  const within = (centre, side, seen) => seen >= side ? side / 2 : Math.max(seen / 2, Math.min(side - seen / 2, centre));
  view.x = within(view.x, width, columns / scale);
  view.y = within(view.y, height, rows / scale);
  left = columns / 2 - view.x * scale;
  top = rows / 2 - view.y * scale;
  sampled = new Int32Array(columns * rows).fill(-1);
  for (let row = 0; row < rows; row++) {
    const y = Math.floor((row + 0.5 - top) / scale);
    if (y < 0 || y >= height) continue;
    for (let column = 0, run = runAt(y * width); column < columns; column++) {
      const x = Math.floor((column + 0.5 - left) / scale);
      if (x < 0 || x >= width) continue;
      while (end(run) <= y * width + x) run++;
      sampled[row * columns + column] = run;
    }
  }
  canvas.style.touchAction = view.zoom > 1 ? "none" : "";
  $("#out").disabled = view.zoom === 1;
  $("#in").disabled = scale >= LARGEST_PIXEL * density;
  draw();
}

function draw() {
  const layer = Number($("#layer").value), columns = canvas.width, picture = new ImageData(columns, canvas.height);
  const paint = new Uint32Array(picture.data.buffer), overview = $("#overview").checked && !layer;
  const borders = $("#superpixels").checked, tint = shown ? 30 : 80;
  const inside = new Uint8Array(starts.length);
  if (shown) for (let run = 0; run < starts.length; run++) inside[run] = shown.has(run);
  // A map is grey, so whatever is drawn over one has a colour.
  const outline = rgba(layer ? ORANGE : WHITE, 255), fill = rgba(BLUE, layer ? 0 : 130), border = rgba(GREEN, 150);
  for (let i = 0; i < paint.length; i++) {
    const run = sampled[i], column = i % columns;
    if (run < 0) continue;
    const west = column ? sampled[i - 1] : run, east = column + 1 < columns ? sampled[i + 1] : run;
    const north = i >= columns ? sampled[i - columns] : run, south = i + columns < paint.length ? sampled[i + columns] : run;
    const id = objectOf[run];
    if (inside[run]) paint[i] = inside[west] && inside[east] && inside[north] && inside[south] ? fill : outline;
    else if (overview && id) {
      const deep = objectOf[west] === id && objectOf[east] === id && objectOf[north] === id && objectOf[south] === id;
      paint[i] = colours[id] | (deep ? tint : 255) << 24;
    }
    if (borders && paint[i] !== outline && (superpixelOf[east] !== superpixelOf[run] || superpixelOf[south] !== superpixelOf[run])) paint[i] = border;
  }
  film.getContext("2d").putImageData(picture, 0, 0);
  pen.clearRect(0, 0, columns, canvas.height);
  pen.imageSmoothingEnabled = scale * width / layers[layer].width < 4;
  pen.drawImage(layers[layer], left, top, width * scale, height * scale);
  pen.drawImage(film, 0, 0);
  if (held && point) mark(left + (point.x + 0.5) * scale, top + (point.y + 0.5) * scale);
}

function mark(x, y) {
  const unit = canvas.width / canvas.clientWidth;
  pen.beginPath();
  pen.arc(x, y, 5 * unit, 0, 2 * Math.PI);
  Object.assign(pen, { fillStyle: "#ff2d55", strokeStyle: "#000", lineWidth: 2 * unit });
  pen.fill();
  pen.stroke();
}

// The list

const number = value => value === null ? "none" : Number.isInteger(value) ? String(value)
  : Math.abs(value) >= 100 ? value.toFixed(1) : Math.abs(value) >= 1e-4 ? value.toPrecision(3) : value.toExponential(1);
const plural = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;
const COLUMNS = {
  mask: mask => mask.name,
  ...data.proposals && { kind: mask => mask.kind ?? "", IoU: mask => mask.iou?.toFixed(2) ?? "" },
  score: mask => number(mask.score),
  pixels: mask => mask.area,
};

function addRows(upTo = $("tbody").rows.length + ROWS_AT_ONCE) {
  for (const mask of listed.slice($("tbody").rows.length, upTo)) {
    const row = $("tbody").insertRow();
    for (const text of Object.values(COLUMNS)) row.insertCell().textContent = text(mask);
    row.tabIndex = 0;
    row.onclick = () => choose(mask);
    row.onkeydown = ({ key }) => { if (key === "Enter") choose(mask); };
  }
}

function describe(mask) {
  if (!mask) return point ? "Nothing was found here." : "Point at the image, or choose from the list.";
  const facts = mask.covers ? { kind: mask.kind, score: number(mask.score), "predicted IoU": mask.iou.toFixed(2), area: mask.area }
    : Object.fromEntries(Object.keys(data.objects).filter(name => !/^(id|[xy][12])$/.test(name)).map(name => [name, number(data.objects[name][mask.row])]));
  return `${mask.name}: ${Object.entries(facts).map(fact => fact.join("\u00a0")).join(", ")}`;
}

function show(mask) {
  shown = mask;
  const index = listed.indexOf(mask), list = $("#list");
  addRows(index + 1);
  $("tr.shown")?.classList.remove("shown");
  const row = $("tbody").rows[index];
  row?.classList.add("shown");
  // Not scrollIntoView, which would scroll the page too.
  if (row && Math.abs(row.offsetTop - list.scrollTop - list.clientHeight / 2) > list.clientHeight / 2 - row.offsetHeight) {
    list.scrollTop = row.offsetTop - list.clientHeight / 2;
  }
  $("#details").textContent = describe(mask);
  $("#status").textContent = point ? `${plural(listed.length, "mask")} at ${point.x}, ${point.y}${held ? ", held" : ""}` : "The whole image";
  $("#download").disabled = $("#part").disabled = $("#whole").disabled = !mask;
  $("#release").disabled = !held;
  draw();
}

/** List the masks at `place`, or all of them. The shown one stays if `keep` and it is among them. */
function visit(place, keep = false) {
  const masks = place ? masksAt(runAt(place.y * width + place.x)) : [...objects, ...proposals];
  const same = masks.length === listed.length && masks.every((mask, index) => mask === listed[index]);
  point = place;
  if (!same) {
    listed = masks;
    $("tbody").replaceChildren();
    $("#list").scrollTop = 0;
    addRows();
  }
  if (place && (same || keep) && masks.includes(shown)) return show(shown);
  trail = [];
  show(place && likeliest(masks));
}

function choose(mask) {
  held = true;
  trail = [];
  if (!point && !mask.covers && view.zoom > 1) {
    Object.assign(view, { x: data.objects.centroid_x[mask.row], y: data.objects.centroid_y[mask.row] });
    layOut();
  }
  show(mask);
}

function step(direction) {
  if (!shown || !proposals.length) return;
  if (trail.at(-1)?.direction === -direction) return show(trail.pop().from);
  const next = relative(shown, listed, direction);
  if (!next) return $("#status").textContent = `No mask here ${direction > 0 ? "holds" : "lies within"} this one`;
  trail.push({ from: shown, direction });
  show(next);
}

function release() {
  held = false;
  visit();
}

function zoom(factor) {
  if ($(factor > 1 ? "#in" : "#out").disabled) return;
  view.zoom *= factor;
  if (point) Object.assign(view, point);
  layOut();
}

// The pointer and the keys

function pixelAt({ clientX, clientY }) {
  const box = canvas.getBoundingClientRect();
  const x = Math.floor(((clientX - box.left) * canvas.width / box.width - left) / scale);
  const y = Math.floor(((clientY - box.top) * canvas.height / box.height - top) / scale);
  return x >= 0 && x < width && y >= 0 && y < height ? { x, y } : undefined;
}

let press;
canvas.onpointerdown = event => {
  if (!event.button) press = { clientX: event.clientX, clientY: event.clientY, x: view.x, y: view.y, dragged: false };
  canvas.setPointerCapture(event.pointerId);
};
canvas.onpointermove = event => {
  if (!press) return held || visit(pixelAt(event), trail.length > 0);
  const across = event.clientX - press.clientX, down = event.clientY - press.clientY, pixel = canvas.width / canvas.clientWidth / scale;
  press.dragged ||= view.zoom > 1 && Math.hypot(across, down) > SLIP;
  if (!press.dragged) return;
  Object.assign(view, { x: press.x - across * pixel, y: press.y - down * pixel });
  layOut();
};
canvas.onpointerup = event => {
  const clicked = press && !press.dragged, place = pixelAt(event), wasHeld = held;
  press = undefined;
  if (!clicked) return;
  const onMark = held && place && point && Math.hypot(place.x - point.x, place.y - point.y) * scale <= SLIP * canvas.width / canvas.clientWidth;
  held = Boolean(place) && !onMark;
  visit(place, !wasHeld);
};
canvas.onpointercancel = () => { press = undefined; };
canvas.onpointerleave = () => { if (!held && !trail.length) visit(); };

const KEYS = { ArrowLeft: () => step(-1), ArrowRight: () => step(1), Escape: release, "+": () => zoom(2), "=": () => zoom(2), "-": () => zoom(0.5) };
document.onkeydown = event => {
  if (!(event.key in KEYS) || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault(); // or a menu with the focus would take the arrows
  KEYS[event.key]();
};
for (const [id, key] of Object.entries({ part: "ArrowLeft", whole: "ArrowRight", release: "Escape", in: "+", out: "-" })) $(`#${id}`).onclick = KEYS[key];
$("#download").onclick = () => save(shown);
$("#overview").onchange = $("#superpixels").onchange = draw;
$("#layer").onchange = ({ target }) => {
  const map = data.maps[target.value - 1];
  $("#meaning").textContent = map ? `${map[1]} Only the greys are data: the orange line is the chosen mask.` : "";
  draw();
};
$("#list").onscroll = ({ target }) => { if (target.scrollTop + 2 * target.clientHeight > target.scrollHeight) addRows(); };

// The page

document.title = $("h1").textContent = data.name;
$("#count").textContent = plural(objects.length, "object") + (data.proposals ? `, ${plural(proposals.length, "proposal")}` : "");
for (const element of document.querySelectorAll(".proposals")) element.hidden = !data.proposals;
data.maps.forEach(([title], index) => $("#layer").add(new Option(title, index + 1)));
for (const textContent of Object.keys(COLUMNS)) $("thead tr").append(Object.assign(document.createElement("th"), { textContent }));

const root = "./" + "../".repeat(data.link.split("/").length - 1);
window.linkPages = links => {
  const here = links.indexOf(data.link);
  for (const [id, link] of Object.entries({ previous: links[here - 1], index: "index.html", next: links[here + 1] })) {
    if (link) $(`#${id}`).href = root + link;
  }
  $("nav").hidden = here < 0;
};
await new Promise(done => document.head.append(Object.assign(document.createElement("script"), { src: `${root}index.js`, onload: done, onerror: done })));

layOut();
visit();
new ResizeObserver(layOut).observe(canvas);
document.body.dataset.ready = "yes";
