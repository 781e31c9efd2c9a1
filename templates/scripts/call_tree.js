async function inflate(base64) {
  const text = atob(base64);
  const bytes = new Uint8Array(text.length);
  for (let at = 0; at < text.length; at++) bytes[at] = text.charCodeAt(at);
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate")));
}

// Node 0 is the root, and a parent comes before its children.
class CallTree {
  constructor({ frames, frameRows, stepsToParent }) {
    const distinct = frames.map(([name, object, kind]) => ({ name, object, kind }));
    this.frames = frameRows.map((row) => distinct[row]);
    this.parents = stepsToParent.map((steps, node) => node - steps);
    this.size = this.parents.length;
    this.children = this.parents.map(() => []);
    for (let node = 1; node < this.size; node++) this.children[this.parents[node]].push(node);
    const byName = (a, b) => (this.frames[a].name < this.frames[b].name ? -1 : 1);
    for (const siblings of this.children) siblings.sort(byName);
  }

  // From what ends at each node to what passes through it.
  inclusive(amounts) {
    const totals = Float64Array.from(amounts);
    for (let node = this.size - 1; node > 0; node--) totals[this.parents[node]] += totals[node];
    return totals;
  }

  ancestors(node) {
    const found = [];
    while (node > 0) found.push((node = this.parents[node]));
    return found.reverse();
  }

  // `outermost` leaves out a match that is called by another, so that recursion counts once.
  search(words) {
    const wanted = words.toLowerCase();
    const matches = this.frames.map(
      ({ name, kind }) => kind !== "root" && name.toLowerCase().includes(wanted),
    );
    const covered = new Uint8Array(this.size);
    const outermost = [];
    for (let node = 1; node < this.size; node++) {
      if (matches[node] && !covered[this.parents[node]]) outermost.push(node);
      covered[node] = matches[node] || covered[this.parents[node]];
    }
    return { matches, outermost };
  }
}
