// A drawing is a list of strokes, and a stroke is a list of points [x, y].

export const SIDE = 28; // of the model's image
// In MNIST a digit fills a box of 20 pixels, has its centre of mass in the middle, and is written with about this pen.
const BOX = 20;
const PEN = 2.5;

export function paint(context, strokes, width) {
  Object.assign(context, { lineWidth: width, lineCap: "round", lineJoin: "round" });
  context.beginPath();
  for (const stroke of strokes) {
    const [x, y] = stroke[0];
    context.moveTo(x - 0.01, y); // a line of no length would leave no dot
    for (const point of stroke) context.lineTo(...point);
  }
  context.stroke();
}

const scratch = new OffscreenCanvas(SIDE, SIDE).getContext("2d", { willReadFrequently: true });

function inkOf(strokes) {
  scratch.clearRect(0, 0, SIDE, SIDE);
  paint(scratch, strokes, PEN);
  const { data } = scratch.getImageData(0, 0, SIDE, SIDE);
  return Float32Array.from({ length: SIDE * SIDE }, (_, pixel) => data[4 * pixel + 3] / 255);
}

// Moves the point `centre` to the middle of the image.
function placed(strokes, centre, scale) {
  return strokes.map((stroke) => stroke.map((point) => point.map((at, axis) => (at - centre[axis]) * scale + SIDE / 2)));
}

function centreOfMass(ink) {
  const total = (weight) => ink.reduce((sum, value, pixel) => sum + value * weight(pixel), 0);
  const moments = [total((pixel) => pixel % SIDE), total((pixel) => Math.floor(pixel / SIDE))];
  return moments.map((moment) => moment / total(() => 1));
}

// The strokes are drawn again at the model's size, so a small digit gives the same image as a large one.
export function imageOf(strokes) {
  const ranges = [0, 1].map((axis) => {
    const values = strokes.flat().map((point) => point[axis]);
    return [Math.min(...values), Math.max(...values)];
  });
  const size = Math.max(...ranges.map(([low, high]) => high - low), 1);
  const middle = ranges.map(([low, high]) => (low + high) / 2);
  const boxed = placed(strokes, middle, (BOX - PEN) / size);
  return inkOf(placed(boxed, centreOfMass(inkOf(boxed)), 1));
}
