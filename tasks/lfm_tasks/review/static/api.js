// Requests to the server. Every address is relative to the page's own, and so carries its token.
export class RequestFailed extends Error {
  // `status` is 0 if the server did not answer. `detail` is the JSON of its refusal.
  constructor(status, detail) {
    super(detail.error);
    Object.assign(this, { status, detail });
  }
}

async function request(path, options = {}) {
  let response, text;
  try {
    // Under the page's own policy, no-referrer, some browsers would hide the Origin that the server checks.
    response = await fetch(path, { ...options, referrerPolicy: "same-origin" });
    text = await response.text();
  } catch {
    throw new RequestFailed(0, { error: "The server does not answer." });
  }
  const isJson = response.headers.get("content-type")?.startsWith("application/json");
  if (response.ok && isJson) return JSON.parse(text);
  throw new RequestFailed(response.status, isJson ? JSON.parse(text) : { error: text.slice(0, 300) });
}

export const get = (path, { query, signal } = {}) => request(query ? `${path}?${new URLSearchParams(query)}` : path, { signal });
export const post = (path, body) => request(path, { method: "POST", headers: { "content-type": "application/json" }, body: JSON.stringify(body) });
export const rowPath = (id) => `rows/${encodeURIComponent(id)}`;
export const pagePath = (row, number) => `${rowPath(row.id)}/pages/${number}`;
