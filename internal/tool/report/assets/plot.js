// @ts-check
// The geometry and the painting of the chart. Point n covers the stretch from n to n + 1.

const margin = { left: 58, right: 8, top: 22, bottom: 42 };

/** @typedef {{from: number, to: number}} Stretch Points, of which the last is not included. */
/** @typedef {{from: number, to: number, at: number, live: number, floor: number, reserved: number}} Extremes */

class Plot {
  /**
   * @param {HTMLCanvasElement} canvas
   * @param {Timeline} line
   */
  constructor(canvas, line) {
    this.canvas = canvas;
    this.line = line;
    // The window of points that is shown.
    this.from = 0;
    this.to = line.points;
    // Each painting sets these.
    this.width = this.height = this.most = 1;
    this.dotted = false;
  }

  /** @param {number} point */
  xOf(point) {
    return margin.left + ((point - this.from) / (this.to - this.from)) * this.width;
  }

  /** @param {number} bytes */
  yOf(bytes) {
    return margin.top + (1 - bytes / this.most) * this.height;
  }

  /** @param {number} x */
  pointAt(x) {
    const point = this.from + ((x - margin.left) / this.width) * (this.to - this.from);
    return Math.max(this.from, Math.min(this.to - 1, Math.floor(point)));
  }

  /**
   * Combines the buckets from one point to another, both included.
   * @param {number} first
   * @param {number} last
   * @returns {Extremes}
   */
  extremes(first, last) {
    const { width, points, live, floor, reserved, offset } = this.line;
    const [begin, end] = [Math.floor(first / width), Math.floor(last / width) + 1];
    let [crest, least, most] = [begin, Infinity, 0];
    for (let i = begin; i < end; i++) {
      if (live[i] > live[crest]) crest = i;
      least = Math.min(least, floor[i]);
      most = Math.max(most, reserved[i]);
    }
    const to = Math.min(end * width, points);
    return { from: begin * width, to, at: crest * width + offset[crest], live: live[crest], floor: least, reserved: most };
  }

  /**
   * Returns what is under a pointer. A spike is one pixel wide and nobody's aim is that
   * good, so this reaches to each side, unless points are wide enough to hit.
   * @param {number} x
   * @param {number} reach In pixels.
   */
  under(x, reach) {
    if (this.xOf(this.line.width) - this.xOf(0) > reach) reach = 0;
    return this.extremes(this.pointAt(x - reach), this.pointAt(x + reach));
  }

  /**
   * @param {CanvasRenderingContext2D} pen
   * @param {number} chosen The point whose moment is shown.
   * @param {Stretch} [life] Of the buffer that is chosen.
   */
  paint(pen, chosen, life) {
    this.width = Math.max(1, this.canvas.clientWidth - margin.left - margin.right);
    this.height = this.canvas.clientHeight - margin.top - margin.bottom;
    const all = this.extremes(this.from, this.to - 1);
    const peak = Math.max(1024, all.live, all.reserved);
    const ceiling = this.line.ceiling <= 2 * peak ? this.line.ceiling : 0;
    this.most = Math.max(peak, ceiling) * 1.03;

    pen.font = `11px ${getComputedStyle(this.canvas).fontFamily}`;
    pen.textBaseline = "middle";
    this.paintAxes(pen);
    this.paintAreas(pen);
    if (this.line.stepped) this.paintSteps(pen);
    if (life) this.paintLife(pen, life);
    this.paintMoments(pen);
    this.paintMarks(pen, ceiling, chosen);
  }

  /**
   * Shades the points at which a buffer is live, under a bar that ends where the life does.
   * @param {CanvasRenderingContext2D} pen
   * @param {Stretch} life
   */
  paintLife(pen, { from, to }) {
    if (to <= this.from || from >= this.to) return;
    const left = Math.round(this.xOf(Math.max(from, this.from)));
    const width = Math.max(3, Math.round(this.xOf(Math.min(to, this.to))) - left);
    pen.fillStyle = colour("life");
    pen.globalAlpha = 0.16;
    pen.fillRect(left, margin.top, width, this.height);
    pen.globalAlpha = 1;
    pen.fillRect(left, margin.top, width, 4);
    if (from >= this.from) pen.fillRect(left, margin.top, 1, this.height);
    if (to <= this.to) pen.fillRect(left + width - 1, margin.top, 1, this.height);
  }

  /**
   * Puts a dot on each moment that can be picked, unless they are too close to miss.
   * @param {CanvasRenderingContext2D} pen
   */
  paintMoments(pen) {
    const kept = drawing.moments.filter(({ at }) => at >= this.from && at < this.to);
    this.dotted = kept.length * 8 < this.width && kept.length < this.to - this.from;
    if (!this.dotted) return;
    pen.fillStyle = colour("card");
    pen.strokeStyle = colour("ink");
    pen.lineWidth = 1.5;
    for (const { at } of kept) {
      pen.beginPath();
      pen.arc(this.xOf(at + 0.5), this.yOf(0), 3, 0, 2 * Math.PI);
      pen.fill();
      pen.stroke();
    }
  }

  /** @param {CanvasRenderingContext2D} pen */
  paintAxes(pen) {
    pen.textAlign = "right";
    for (let bytes = 0, step = 2 ** Math.ceil(Math.log2(this.most / 6)); bytes <= this.most; bytes += step) {
      pen.fillStyle = colour("line");
      pen.fillRect(margin.left, Math.round(this.yOf(bytes)), this.width, 1);
      pen.fillStyle = colour("quiet");
      pen.fillText(bytes ? formatSize(bytes).replace(/\.?0+ (?=.i)/, " ") : "0", margin.left - 8, this.yOf(bytes));
    }
    const y = this.yOf(0) + (this.line.stepped ? 33 : 15);
    pen.fillText("event", margin.left - 8, y);
    pen.textAlign = "center";
    const step = roundStep(((this.to - this.from) * 80) / this.width);
    for (let event = Math.max(0, Math.ceil((this.from - 1) / step)) * step; event + 1 < this.to; event += step) {
      const [x, half] = [this.xOf(event + 1.5), pen.measureText(formatCount(event)).width / 2];
      if (x - half > margin.left - 6 && x + half < this.canvas.clientWidth) pen.fillText(formatCount(event), x, y);
    }
  }

  /**
   * Paints a column for each pixel, with the extremes of its points, so no peak is too thin to see.
   * @param {CanvasRenderingContext2D} pen
   */
  paintAreas(pen) {
    const [idle, swing, live, needed, failed] = ["idle", "swing", "live", "needed", "failed"].map(colour);
    const stopped = this.line.stopped || Infinity;
    const outline = new Path2D();
    const pixel = 1 / devicePixelRatio;
    for (let column = Math.round(margin.left / pixel); column * pixel < margin.left + this.width; column++) {
      const x = column * pixel;
      const first = this.pointAt(x);
      const here = this.extremes(first, Math.max(first, this.pointAt(x + pixel) - 1));
      /** @type {(bytes: number, style: string) => void} */
      const fill = (bytes, style) => {
        pen.fillStyle = style;
        pen.fillRect(x, this.yOf(bytes), pixel, this.yOf(0) - this.yOf(bytes));
      };
      if (first >= stopped) {
        if (here.live > this.line.ceiling) fill(here.live, failed);
        fill(Math.min(here.live, this.line.ceiling), needed);
        continue;
      }
      fill(here.reserved, idle);
      fill(here.live, swing);
      fill(here.floor, live);
      outline.lineTo(x, this.yOf(here.reserved));
      outline.lineTo(x + pixel, this.yOf(here.reserved));
    }
    pen.strokeStyle = colour("reserved");
    pen.lineWidth = 1.5;
    pen.lineJoin = "round";
    pen.stroke(outline);
  }

  /**
   * Paints a band with a cell for each step or, where they crowd, for each tenth, hundredth and so on.
   * @param {CanvasRenderingContext2D} pen
   */
  paintSteps(pen) {
    const { step, width } = this.line;
    const [begin, end] = [Math.floor(this.from / width), Math.ceil(this.to / width)];
    const steps = step[end - 1] - step[begin] + 1;
    const every = roundStep((steps * 4) / this.width);
    const named = roundStep((steps * (14 + 7 * String(step[end - 1]).length)) / this.width);
    const [line, quiet, ink] = ["line", "quiet", "ink"].map(colour);
    const top = this.yOf(0) + 6;
    /** @type {[string, number][]} */
    const labels = [];
    for (let i = begin, next = begin; i < end; i = next) {
      const cell = Math.floor(step[i] / every);
      while (next < end && Math.floor(step[next] / every) === cell) next++;
      const [left, right] = [Math.max(this.from, i * width), Math.min(this.to, next * width)].map((point) => this.xOf(point));
      pen.fillStyle = line;
      pen.fillRect(left, top, Math.max(1, right - left - 1), 16);
      if (i > begin && steps * 40 < this.width) {
        pen.globalAlpha = 0.1;
        pen.fillStyle = ink;
        pen.fillRect(Math.round(left) - 1, margin.top, 1, this.height);
        pen.globalAlpha = 1;
      }
      if (step[i] % named === 0) labels.push([String(step[i]), left + 3]);
    }
    pen.fillStyle = quiet;
    pen.textAlign = "right";
    pen.fillText("step", margin.left - 8, top + 8);
    pen.textAlign = "left";
    pen.fillStyle = ink;
    let free = 0;
    for (const [label, x] of labels) {
      const right = x + pen.measureText(label).width;
      if (x < free || right > margin.left + this.width) continue;
      pen.fillText(label, x, top + 9);
      free = right + 4;
    }
  }

  /**
   * @param {CanvasRenderingContext2D} pen
   * @param {number} ceiling
   * @param {number} chosen
   */
  paintMarks(pen, ceiling, chosen) {
    pen.lineWidth = 1;
    pen.setLineDash([4, 3]);
    if (ceiling) {
      const [label, y] = [`${formatSize(ceiling)} available`, this.yOf(ceiling)];
      const width = pen.measureText(label).width + 8;
      pen.strokeStyle = colour("ink");
      pen.stroke(new Path2D(`M${margin.left} ${y}h${this.width}`));
      const x = margin.left + this.width - width - 12;
      pen.fillStyle = colour("card");
      pen.fillRect(x, y - 7, width, 14);
      pen.fillStyle = colour("ink");
      pen.textAlign = "left";
      pen.fillText(label, x + 4, y);
    }
    /** @type {[number, number][]} The stretches that labels have taken. */
    const taken = [];
    pen.textAlign = "left";
    for (const { name, failed, moment } of drawing.landmarks) {
      const { at } = drawing.moments[moment];
      if (at < this.from || at >= this.to) continue;
      const [x, width] = [this.xOf(at + 0.5), pen.measureText(name).width];
      pen.strokeStyle = pen.fillStyle = colour(failed ? "failed" : "quiet");
      pen.stroke(new Path2D(`M${x} 15V${this.yOf(failed ? 0 : this.extremes(at, at).live)}`));
      const left = [x - width / 2, x + 2, x - width - 2]
        .map((place) => Math.max(0, Math.min(this.canvas.clientWidth - width, place)))
        .find((place) => taken.every(([from, to]) => place > to + 3 || place + width < from - 3));
      if (left === undefined) continue;
      taken.push([left, left + width]);
      pen.fillText(name, left, 7);
    }
    pen.setLineDash([]);
    if (chosen < this.from || chosen >= this.to) return;
    const x = this.xOf(chosen + 0.5);
    pen.strokeStyle = pen.fillStyle = colour("ink");
    // The line stops at the live bytes, or it would hide the spike that it marks.
    pen.stroke(new Path2D(`M${x} 15V${this.yOf(this.extremes(chosen, chosen).live)}M${x} ${this.yOf(0)}v6`));
    pen.fill(new Path2D(`M${x - 5} 14h10l-5 7z`));
  }
}

/**
 * Returns the least of 1, 2, 5, 10, 20 and so on that is no less than a number.
 * @param {number} least
 */
function roundStep(least) {
  const decade = 10 ** Math.floor(Math.log10(Math.max(1, least)));
  return decade * ([1, 2, 5].find((n) => n * decade >= least) ?? 10);
}
