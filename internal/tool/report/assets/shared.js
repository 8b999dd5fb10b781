// @ts-check
// What the chart and the map share. Text from the file reaches the page only
// as text nodes.
"use strict";

const tip = /** @type {HTMLElement} */ (document.getElementById("tip"));

/** @param {number} bytes */
function formatSize(bytes) {
  let unit = 0;
  for (; bytes >= 1023.995 && unit < 6; unit++) bytes /= 1024;
  return unit === 0 ? `${Math.round(bytes)} B` : `${bytes.toFixed(2)} ${" KMGTPE"[unit]}iB`;
}

/** @param {number} n */
function formatCount(n) {
  return n.toLocaleString("en-US");
}

/**
 * @param {number} n
 * @param {string} noun
 */
function countOf(n, noun) {
  return `${formatCount(n)} ${noun}${n === 1 ? "" : "s"}`;
}

/** @param {string} text */
function capitalized(text) {
  return text[0].toUpperCase() + text.slice(1);
}

/** @param {string} id */
function byId(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/**
 * Makes an element. Strings among its children become text.
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {string} className
 * @param {(Node | string)[]} children
 */
function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

/**
 * Marks a button that has nothing to do. One that is truly disabled would drop the focus.
 * @param {string} id
 * @param {boolean} off
 */
function setOff(id, off) {
  byId(id).ariaDisabled = String(off);
}

/**
 * @param {string} id Of a button.
 * @param {() => void} act Runs unless the button is off.
 */
function onPress(id, act) {
  byId(id).addEventListener("click", () => byId(id).ariaDisabled === "true" || act());
}

/** @param {string} name A colour of the style sheet. */
function colour(name) {
  return getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);
}

/**
 * Shows lines beside a point of the window.
 * @param {number} x
 * @param {number} y
 * @param {string[]} lines
 */
function showTip(x, y, lines) {
  tip.replaceChildren(...lines.map((line) => Object.assign(document.createElement("div"), { textContent: line })));
  tip.hidden = false;
  const { width, height } = tip.getBoundingClientRect();
  tip.style.left = `${Math.max(8, Math.min(x + 14, document.documentElement.clientWidth - width - 8))}px`;
  tip.style.top = `${y + height + 24 > innerHeight ? Math.max(8, y - height - 14) : y + 16}px`;
}

/**
 * Keeps a canvas painted as its size and the colour scheme change, and returns a
 * function that repaints it. Coordinates are CSS pixels.
 * @param {HTMLCanvasElement} canvas
 * @param {(pen: CanvasRenderingContext2D, width: number, height: number) => void} paint
 */
function keepPainted(canvas, paint) {
  const pen = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
  const repaint = () => {
    const { clientWidth, clientHeight } = canvas;
    canvas.width = Math.round(clientWidth * devicePixelRatio);
    canvas.height = Math.round(clientHeight * devicePixelRatio);
    pen.scale(devicePixelRatio, devicePixelRatio);
    paint(pen, clientWidth, clientHeight);
  };
  new ResizeObserver(repaint).observe(canvas);
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", repaint);
  repaint();
  return repaint;
}

/**
 * Follows a mouse or a finger.
 * @param {HTMLCanvasElement} canvas
 * @param {(event: PointerEvent) => void} point
 * @param {() => void} leave
 */
function followPointer(canvas, point, leave) {
  canvas.addEventListener("pointermove", point);
  canvas.addEventListener("pointerdown", point);
  const end = () => {
    tip.hidden = true;
    leave();
  };
  // A finger leaves as it lifts, before the tip can be read.
  canvas.addEventListener("pointerleave", (event) => event.pointerType === "touch" || end());
  canvas.addEventListener("blur", end);
}

addEventListener("scroll", () => (tip.hidden = true));
