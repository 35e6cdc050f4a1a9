"use strict";

// This file builds elements, and updates the page in place, so that focus, a selection and typed text survive a refresh.

// el builds an element. attributes is a class name or an object. Strings become text nodes, never markup.
function el(tag, attributes, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

function shape(tag, attributes, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(typeof attributes === "string" ? {class: attributes} : attributes || {})) {
    if (value !== undefined && value !== false && value !== "") node.setAttribute(name, value);
  }
  node.append(...children.filter(Boolean));
  return node;
}

// keyed maps each node by its data-key, or else by its tag and how many unkeyed nodes with that tag come before it.
function keyed(nodes) {
  const seen = new Map(), byKey = new Map();
  for (const node of nodes) {
    const key = `${node.nodeName} ${node.dataset?.key ?? ""}`;
    seen.set(key, (seen.get(key) ?? 0) + 1);
    byKey.set(`${seen.get(key)} ${key}`, node);
  }
  return byKey;
}

// patchChildren makes parent's children equal to the wanted nodes, and keeps every node that it can.
function patchChildren(parent, wanted) {
  const old = keyed(parent.childNodes);
  const next = [...keyed(wanted.filter(Boolean))].map(([key, node]) => {
    const kept = old.get(key);
    old.delete(key);
    return kept ? patch(kept, node) : node;
  });
  for (const gone of old.values()) gone.remove();
  // Moving a node would take its focus or its selection, so the others are moved around it.
  const inUse = next.find(node => node.contains(document.activeElement)) ?? next.find(node => node.contains(getSelection().anchorNode));
  let after = null;
  for (const node of next.reverse()) {
    if (node !== inUse && (node.parentNode !== parent || node.nextSibling !== after)) parent.insertBefore(node, after);
    after = node;
  }
}

function patch(node, wanted) {
  if (node.nodeType === Node.TEXT_NODE) {
    if (node.data !== wanted.data) node.data = wanted.data;
    return node;
  }
  for (const name of node.getAttributeNames()) {
    if (!wanted.hasAttribute(name)) node.removeAttribute(name);
  }
  for (const {name, value} of wanted.attributes) {
    if (node.getAttribute(name) !== value) node.setAttribute(name, value);
  }
  patchChildren(node, [...wanted.childNodes]);
  return node;
}

