// From positions to pixels: on plain axes, or on the Web Mercator map that tiles use.

import { padded } from "./draw.js";

const MARGIN = 0.12;
const MOST_LATITUDE = 85;

const mercator = (latitude) =>
  (Math.asinh(Math.tan((Math.max(Math.min(latitude, MOST_LATITUDE), -MOST_LATITUDE) * Math.PI) / 180)) * 180) / Math.PI;
const latitudeAt = (y) => (Math.atan(Math.sinh((y * Math.PI) / 180)) * 180) / Math.PI;
const east = (longitude, of) => ((((longitude - of) % 360) + 360) % 360) + of;

// The map is cut in the middle of the widest gap between these longitudes.
function seamOf(longitudes) {
  const sorted = longitudes.map((longitude) => east(longitude, -180)).sort((a, b) => a - b);
  const gaps = sorted.map((longitude, place) => (sorted[place + 1] ?? sorted[0] + 360) - longitude);
  const widest = gaps.indexOf(Math.max(...gaps));
  return sorted[widest] + gaps[widest] / 2 - 360;
}

export class Projection {
  // `boxes` are [x, y, half width, half height], all of which must be in view.
  constructor(boxes, width, height, isMap) {
    Object.assign(this, { width, height, isMap });
    this.seam = isMap ? seamOf(boxes.map(([x]) => x)) : 0;
    const xs = boxes.flatMap(([x, , half]) => [-half, half].map((offset) => (isMap ? east(x, this.seam) : x) + offset));
    const ys = boxes.flatMap(([, y, , half]) => [y - half, y + half].map((edge) => (isMap ? mercator(edge) : edge)));
    [[this.left, this.right], [this.bottom, this.top]] = [padded(xs, MARGIN), padded(ys, MARGIN)];
    if (isMap) {
      const perPixel = Math.max((this.right - this.left) / width, (this.top - this.bottom) / height, 1e-6);
      const [x, y] = [(this.left + this.right) / 2, (this.bottom + this.top) / 2];
      [this.left, this.right] = [x - (perPixel * width) / 2, x + (perPixel * width) / 2];
      [this.bottom, this.top] = [y - (perPixel * height) / 2, y + (perPixel * height) / 2];
      this.seam = x - 180;
    }
  }

  // With no wrapping and no projection.
  flat(x, y) {
    return [
      (this.width * (x - this.left)) / (this.right - this.left),
      (this.height * (this.top - y)) / (this.top - this.bottom),
    ];
  }

  unwrapped(x, y) {
    return this.flat(x, this.isMap ? mercator(y) : y);
  }

  pixel(x, y) {
    return this.unwrapped(this.isMap ? east(x, this.seam) : x, y);
  }

  get view() {
    const [south, north] = [this.bottom, this.top].map((y) => (this.isMap ? latitudeAt(y) : y));
    return { west: this.left, south, east: this.right, north };
  }
}
