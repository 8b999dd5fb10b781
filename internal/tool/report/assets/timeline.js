// @ts-check
// The chart of reserved against live bytes: its tip, its zoom and the choice of a moment.

/**
 * @param {HTMLCanvasElement} canvas
 * @param {Timeline} line
 * @param {Lives} lives
 * @param {(moment: number, asked?: number, exactly?: boolean) => void} choose Gets the point that was asked for, and whether to sketch it.
 * @param {(range: Stretch) => void} moved Hears of each change of the window.
 */
function startTimeline(canvas, line, lives, choose, moved) {
  const plot = new Plot(canvas, line);
  const pan = /** @type {HTMLInputElement} */ (byId("pan"));
  const narrowest = Math.min(line.points, 12 * line.width);
  const { moments } = drawing;
  let chosen = 0;
  let shown = 0; // its point
  /** @type {Extremes | undefined} */
  let pointed;
  /** @type {{from: number, to: number} | undefined} In pixels. */
  let drag;
  /** @type {Stretch | undefined} */
  let life;

  const span = () => plot.to - plot.from;
  const inView = (/** @type {number} */ at) => at >= plot.from && at < plot.to;
  const dragged = () => drag !== undefined && Math.abs(drag.to - drag.from) > 8;

  const repaint = keepPainted(canvas, (pen) => {
    plot.paint(pen, shown, life);
    byId("kept").classList.toggle("unused", !plot.dotted);
    byId("span").classList.toggle("unused", !life);
    pen.fillStyle = colour("ink");
    if (drag && dragged()) {
      pen.globalAlpha = 0.15;
      pen.fillRect(drag.from, margin.top, drag.to - drag.from, plot.height);
    } else if (pointed) {
      pen.beginPath();
      pen.arc(plot.xOf(pointed.at + 0.5), plot.yOf(pointed.live), 3.5, 0, 2 * Math.PI);
      pen.fill();
    }
  });

  /**
   * @param {number} from
   * @param {number} points
   */
  function show(from, points) {
    points = Math.max(narrowest, Math.min(line.points, Math.round(points)));
    plot.from = Math.max(0, Math.min(line.points - points, Math.round(from)));
    plot.to = plot.from + points;
    const whole = points === line.points;
    if (whole && document.activeElement === pan) canvas.focus();
    Object.assign(pan, { hidden: whole, max: line.points - points, step: "any", value: plot.from });
    byId("window").textContent = whole ? "" : describePoints(plot.from, plot.to);
    setOff("zoom-in", points === narrowest);
    for (const id of ["zoom-out", "zoom-all"]) setOff(id, whole);
    moved({ from: plot.from, to: plot.to });
    pointed = undefined;
    tip.hidden = true;
    repaint();
  }

  /**
   * Zooms about the moment shown, if that is in view.
   * @param {number} factor
   */
  function zoom(factor) {
    const centre = inView(shown) ? shown + 0.5 : plot.from + span() / 2;
    show(centre - span() / factor / 2, span() / factor);
  }

  /** @param {PointerEvent} event */
  const under = (event) => plot.under(event.offsetX, event.pointerType === "touch" ? 10 : 4);

  /**
   * Returns the kept moment for a click, and whether it is so far that a sketch of the point is better.
   * @param {Extremes} under
   */
  function target({ from, to, at }) {
    const failure = drawing.landmarks.find(({ failed, moment }) => failed && moments[moment].at >= from && moments[moment].at < to);
    const moment = failure?.moment ?? nearestMoment(at, plot.from, plot.to);
    const far = !failure && plot.dotted && Math.abs(plot.xOf(moments[moment].at) - plot.xOf(at)) > 8;
    return { moment, sketch: far && lives.liveAt(at) !== undefined };
  }

  /** @param {PointerEvent} event */
  function point(event) {
    if (drag) drag.to = event.offsetX;
    const { from, to, at, live, reserved } = (pointed = under(event));
    const most = to - from > 1 ? " at most" : "";
    const lines = [`${formatSize(live)} live`, capitalized(describeCrest(line, at))];
    lines.push(line.stopped && at >= line.stopped ? "had there been room" : `${formatSize(reserved)} reserved${most}`);
    const { moment, sketch } = target(pointed);
    if (!sketch && moments[moment].at !== at) lines.push(`The nearest moment kept is ${moments[moment].when}`);
    showTip(event.clientX, event.clientY, lines);
    repaint();
  }

  canvas.addEventListener("pointerdown", (event) => {
    if (event.button !== 0) return;
    drag = { from: event.offsetX, to: event.offsetX };
    canvas.setPointerCapture(event.pointerId);
  });
  followPointer(canvas, point, () => {
    pointed = undefined;
    repaint();
  });
  canvas.addEventListener("pointercancel", () => {
    drag = undefined;
    show(plot.from, span());
  });
  canvas.addEventListener("pointerup", (event) => {
    if (!drag) return;
    const [first, last] = [drag.from, drag.to].map((x) => plot.pointAt(x)).sort((a, b) => a - b);
    const zooms = dragged();
    drag = undefined;
    if (zooms) return show(first, last + 1 - first);
    const clicked = under(event);
    const { moment, sketch } = target(clicked);
    choose(moment, clicked.at, sketch);
  });
  canvas.addEventListener("wheel", (event) => {
    if (!event.ctrlKey && !event.metaKey) return; // as a pinch on a touchpad also sets it
    event.preventDefault();
    const [fixed, factor] = [plot.pointAt(event.offsetX), 2 ** Math.max(-0.5, Math.min(0.5, event.deltaY / 50))];
    show(fixed - (fixed - plot.from) * factor, span() * factor);
  }, { passive: false });

  /**
   * Chooses the moment a share of the window away, and at least the next.
   * @param {number} share
   */
  function move(share) {
    const nearest = nearestMoment(shown + share * span());
    choose(share > 0 ? Math.max(nearest, Math.floor(chosen + 1)) : Math.min(nearest, Math.ceil(chosen - 1)));
  }

  /** @type {Record<string, () => void>} */
  const keys = {
    ArrowLeft: () => move(-0.01),
    ArrowRight: () => move(0.01),
    PageUp: () => move(-0.1),
    PageDown: () => move(0.1),
    Home: () => choose(0),
    End: () => choose(moments.length - 1),
    "+": () => zoom(3),
    "=": () => zoom(3),
    "-": () => zoom(1 / 3),
    0: () => show(0, line.points),
  };
  canvas.addEventListener("keydown", (event) => {
    if (!keys[event.key] || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    keys[event.key]();
  });
  for (const [id, key] of [["zoom-in", "+"], ["zoom-out", "-"], ["zoom-all", "0"]]) onPress(id, keys[key]);
  pan.addEventListener("input", () => show(Number(pan.value), span()));

  byId("brief").hidden = line.points <= plot.width;
  byId("unplayed").hidden = !line.stopped;
  canvas.ariaValueMin = "0";
  canvas.ariaValueMax = String(moments.length - 1);
  show(0, line.points);

  return {
    show,
    /**
     * @param {number} moment The one shown. A sketch is half way between two.
     * @param {{at: number, when: string}} place
     * @param {boolean} follow Whether the window moves to it.
     */
    markMoment(moment, { at, when }, follow) {
      [chosen, shown] = [moment, at];
      canvas.ariaValueNow = String(moment);
      canvas.ariaValueText = when;
      if (follow && !inView(at)) show(at - span() / 2, span());
      else repaint();
    },
    /** @param {Stretch} [range] */
    markLife(range) {
      life = range;
      repaint();
    },
  };
}

/**
 * Names points by the events that led to them.
 * @param {number} from
 * @param {number} to Not included.
 */
function describePoints(from, to) {
  if (to - from > 1) return `Events ${formatCount(Math.max(0, from - 1))} to ${formatCount(to - 2)}`;
  return from === 0 ? "The start" : `Event ${formatCount(from - 1)}`;
}

/**
 * Names a point as those of moments are. The chart knows the step only of a bucket's fullest.
 * @param {Timeline} line
 * @param {number} point
 */
function describeCrest({ stepped, step, width }, point) {
  return describePoints(point, point + 1).toLowerCase() + (stepped && point > 0 ? `, step ${formatCount(step[Math.floor(point / width)])}` : "");
}
