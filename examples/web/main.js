import { SIDE, imageOf, paint } from "./strokes.js";

const PEN = 34; // on the pad
const [pad, seen, answer, list, status] = ["pad", "seen", "answer", "scores", "status"].map((id) =>
  document.getElementById(id),
);

// Gives a function from an image to the ten probabilities.
async function loadModel() {
  const response = await fetch("build/reader.wasm");
  if (!response.ok) throw new Error("build/reader.wasm is missing: run scons first");
  const bytes = await response.arrayBuffer();
  const { exports } = (await WebAssembly.instantiate(bytes)).instance;
  exports._initialize();
  const image = new Float32Array(exports.memory.buffer, exports.image(), SIDE * SIDE);
  const scores = new Float32Array(exports.memory.buffer, exports.scores(), 10);
  status.textContent = `The model and its weights are one file of ${Math.round(bytes.byteLength / 1000)} kB. Your drawing stays on this page.`;
  return (ink) => {
    image.set(ink);
    const failure = exports.run();
    if (failure) throw new Error(`the model returned status ${failure}`);
    return [...scores];
  };
}

const classify = await loadModel().catch((error) => {
  status.textContent = `Cannot load the model: ${error.message}`;
  throw error;
});

function showScores(scores) {
  const best = strokes.length ? scores.indexOf(Math.max(...scores)) : null;
  answer.textContent = best ?? "–";
  scores.forEach((score, digit) => {
    const row = list.children[digit];
    row.classList.toggle("best", digit === best);
    row.style.setProperty("--score", `${100 * score}%`);
    row.lastChild.textContent = `${Math.round(100 * score)}%`;
  });
}

function update() {
  const context = pad.getContext("2d");
  context.clearRect(0, 0, pad.width, pad.height);
  context.strokeStyle = getComputedStyle(pad).color;
  paint(context, strokes, PEN);

  const ink = strokes.length ? imageOf(strokes) : new Float32Array(SIDE * SIDE);
  const pixels = new ImageData(SIDE, SIDE);
  ink.forEach((value, pixel) => pixels.data.set([255, 255, 255, 255 * value], 4 * pixel));
  seen.getContext("2d").putImageData(pixels, 0, 0);
  showScores(strokes.length ? classify(ink) : Array(10).fill(0));
}

let strokes = [];
const underWay = new Map(); // the stroke of each finger or mouse that is down

function extend(event) {
  if (!underWay.has(event.pointerId)) return;
  const scale = pad.width / pad.clientWidth;
  underWay.get(event.pointerId).push([event.offsetX * scale, event.offsetY * scale]);
  update();
}

pad.addEventListener("pointerdown", (event) => {
  if (event.button !== 0) return;
  pad.setPointerCapture(event.pointerId);
  strokes.push([]);
  underWay.set(event.pointerId, strokes.at(-1));
  extend(event);
});
pad.addEventListener("pointermove", extend);
for (const end of ["pointerup", "pointercancel"]) pad.addEventListener(end, (event) => underWay.delete(event.pointerId));
document.getElementById("clear").addEventListener("click", () => {
  strokes = [];
  update();
});

for (let digit = 0; digit < 10; digit++) {
  list.insertAdjacentHTML("beforeend", `<li><span>${digit}</span><span class="bar"></span><span></span></li>`);
}
update();
