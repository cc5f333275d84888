// Loading the run's data, and searching its text.
"use strict";

const received = new Map();

// Every data file is a script that calls this.
function receive(data) {
  received.set(document.currentScript, data);
}

// The data of one file. The server answers null if `known` names the version that it would send.
function load(name, query = {}) {
  return new Promise((resolve, reject) => {
    const script = h("script", { src: `data/${name}.js?${new URLSearchParams(query)}` });
    script.onload = script.onerror = () => {
      if (received.has(script)) resolve(received.get(script));
      else reject(new Error(`data/${name}.js cannot be read.`));
      received.delete(script);
      script.remove();
    };
    document.head.append(script);
  });
}

const SCOPES = {
  messages: "Messages", replies: "Replies", commands: "Commands", patches: "Patches",
  tests: "Tests", output: "Output", prompts: "Prompts",
};
const EXCERPT_BEFORE = 30;
const EXCERPT_AFTER = 160;

// The episodes whose text holds a phrase. `hits` has [scope, excerpt] by id, and grows until `done`.
class RunSearch {
  constructor(phrase, scope) {
    Object.assign(this, { phrase, scope, hits: new Map(), done: !phrase, unread: 0 });
  }

  // Search, or search again because the run has changed.
  async run(index, onProgress) {
    if (!this.phrase || this.running || this.version === index.version) return;
    Object.assign(this, { running: true, version: index.version });
    try {
      await (index.live ? this.askServer() : this.readFiles(index.text_files, onProgress));
      Object.assign(this, { done: true, problem: null });
    } catch (error) {
      this.problem = error.message;
    }
    this.running = false;
    onProgress();
  }

  async askServer() {
    const answer = await load("search", { phrase: this.phrase, scope: this.scope });
    this.hits = new Map(Object.entries(answer.hits));
    this.unread = answer.unread;
  }

  // An export has no server. Its text lies in files, in the order of the scopes.
  async readFiles(files, onProgress) {
    const pattern = new RegExp(literal(this.phrase), "i");
    for (const [name, scope] of files) {
      if (this.abandoned) return;
      if (this.scope && scope !== this.scope) continue;
      for (const [id, text] of Object.entries(await load(name))) {
        const at = this.hits.has(id) ? -1 : text.search(pattern);
        if (at < 0) continue;
        const before = text.slice(Math.max(0, at - EXCERPT_BEFORE), at).split("\n").at(-1);
        const after = text.slice(at, at + this.phrase.length + EXCERPT_AFTER).split("\n")[0];
        this.hits.set(id, [scope, structuredClone(before + after)]); // a slice would hold the whole text
      }
      onProgress();
    }
  }
}

// A regular expression's source that matches exactly this text.
const literal = (text) => text.replace(/[.*+?^${}()|[\]\\]/g, "\\$&");
