// Talks to the server. Every address is relative, so that a proxy may serve it under a sub-path.

export class Refusal extends Error {
  constructor(status, detail) {
    super(detail);
    this.status = status;
  }
}

export const token = {
  get: () => sessionStorage.getItem("token"),
  set: (value) => sessionStorage.setItem("token", value),
};

async function call(address, options) {
  const headers = { "Content-Type": "application/json" };
  if (token.get()) {
    // A header holds bytes, and the server reads the token's as UTF-8.
    headers.Authorization = `Bearer ${String.fromCharCode(...new TextEncoder().encode(token.get()))}`;
  }
  const response = await fetch(address, { headers, ...options });
  const answer = await response.json().catch(() => null);
  if (!response.ok || !answer) throw new Refusal(response.status, answer?.detail ?? "");
  return answer;
}

// A list is sent by repeating its name, and what is empty is left out.
export function parameters(values) {
  const pairs = Object.entries(values).flatMap(([name, value]) => [value].flat().map((one) => [name, one]));
  return new URLSearchParams(pairs.filter(([, one]) => one || one === 0));
}

export const get = (route, query = {}, signal = null) => call(`${route}?${parameters(query)}`, { signal });
export const post = (route, body, signal = null) => call(route, { method: "POST", body: JSON.stringify(body), signal });

// `kind` is "user" or "item". Those with the most photos come first.
export async function find(kind, query, signal) {
  const answer = await get(`${kind}s`, { ...query, q: query.q?.slice(0, 200) }, signal);
  return { found: answer[`${kind}s`], total: answer.total };
}

// Draws among the first `most`, and never the current one while there is another.
export async function draw(kind, current, most = Infinity) {
  const { found: first, total } = await find(kind, { limit: 2 });
  const { found } = await find(kind, { limit: 2, offset: Math.floor(Math.random() * Math.min(total, most)) });
  return [...found, ...first].find(({ id }) => id !== current)?.id ?? current;
}

// An item, as the server lists it, goes by its name where it has one.
export const nameOf = ({ id, name }) => name ?? id;

const names = new Map();
export async function itemName(id) {
  if (!names.has(id)) {
    const { found } = await find("item", { q: id, limit: 5 });
    names.set(id, nameOf(found.find((item) => item.id === id) ?? { id }));
  }
  return names.get(id);
}
