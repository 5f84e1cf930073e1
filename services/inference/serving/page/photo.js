// The image, with what the model never saw greyed out and one concept in a spotlight.

const SIDE = 900;
const SHADE = [16, 24, 40];
const OUTLINE = [255, 196, 40];
const CONTOUR = 128; // half the map's peak

export function drawPhoto(canvas, image, crop, heatMap) {
  const scale = SIDE / Math.max(image.width, image.height);
  const width = (canvas.width = Math.ceil(image.width * scale));
  const height = (canvas.height = Math.ceil(image.height * scale));
  const x = Math.round(crop.left * width);
  const y = Math.round(crop.top * height);
  const across = Math.max(1, Math.round(crop.right * width) - x);
  const down = Math.max(1, Math.round(crop.bottom * height) - y);
  const context = canvas.getContext("2d");
  context.imageSmoothingQuality = "high";
  context.drawImage(image, 0, 0, width, height);
  if (heatMap) context.drawImage(spotlight(heatMap, across, down), x, y);

  const unseen = new Path2D();
  unseen.rect(0, 0, width, height);
  unseen.rect(x, y, across, down);
  context.clip(unseen, "evenodd");
  context.fillStyle = "rgb(226 231 236 / 72%)";
  context.fillRect(0, 0, width, height);
  context.strokeStyle = "rgb(90 105 120 / 30%)";
  context.lineWidth = 2;
  for (let start = -height; start < width; start += 14) {
    context.moveTo(start, height);
    context.lineTo(start + height, 0);
  }
  context.stroke();
}

function spotlight({ rows, columns, values }, width, height) {
  const grid = new OffscreenCanvas(columns, rows);
  const cells = Uint8ClampedArray.from(values.flatMap((value) => [255 * value, 0, 0, 255]));
  grid.getContext("2d").putImageData(new ImageData(cells, columns, rows), 0, 0);

  const layer = new OffscreenCanvas(width, height);
  const context = layer.getContext("2d", { willReadFrequently: true });
  context.imageSmoothingQuality = "high";
  context.drawImage(grid, 0, 0, width, height);
  const heat = context.getImageData(0, 0, width, height).data;
  const at = (x, y) => heat[4 * (Math.min(Math.max(y, 0), height - 1) * width + Math.min(Math.max(x, 0), width - 1))];

  const pixels = new Uint8ClampedArray(heat.length);
  for (let y = 0, index = 0; y < height; y++) {
    for (let x = 0; x < width; x++, index += 4) {
      const value = heat[index];
      const slope = Math.hypot(at(x + 4, y) - at(x - 4, y), at(x, y + 4) - at(x, y - 4)) / 8;
      const line = Math.min(1, Math.max(0, 2.5 - Math.abs(value - CONTOUR + 0.5) / slope));
      const shade = 0.55 * (1 - Math.min(1, value / CONTOUR) ** 2);
      const colour = line > 0 ? OUTLINE : SHADE;
      for (let channel = 0; channel < 3; channel++) pixels[index + channel] = colour[channel];
      pixels[index + 3] = 255 * (line > 0 ? line : shade);
    }
  }
  context.putImageData(new ImageData(pixels, width, height), 0, 0);
  return layer;
}
