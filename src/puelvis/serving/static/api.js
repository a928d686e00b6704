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

export const get = (route, query, signal) => call(`${route}?${new URLSearchParams(query)}`, { signal });
export const post = (route, body, signal) => call(route, { method: "POST", body: JSON.stringify(body), signal });

export function sized(url, width) {
  if (!url.startsWith("/")) return url;
  return `.${url}${url.includes("?") ? "&" : "?"}w=${width}`;
}

// Phones' photos are shrunk first, since they are sent again with each question.
export async function upload(file) {
  let blob = file;
  const bitmap = await createImageBitmap(file).catch(() => null);
  const scale = bitmap ? 768 / Math.max(bitmap.width, bitmap.height) : 1;
  if (scale < 1) {
    const canvas = new OffscreenCanvas(Math.ceil(bitmap.width * scale), Math.ceil(bitmap.height * scale));
    const pen = Object.assign(canvas.getContext("2d"), { fillStyle: "white", imageSmoothingQuality: "high" });
    pen.fillRect(0, 0, canvas.width, canvas.height);
    pen.drawImage(bitmap, 0, 0, canvas.width, canvas.height);
    blob = await canvas.convertToBlob({ type: "image/jpeg", quality: 0.92 });
  }
  const url = await new Promise((resolve, reject) => {
    const reader = Object.assign(new FileReader(), { onload: () => resolve(reader.result), onerror: reject });
    reader.readAsDataURL(blob);
  });
  return { photo: file.name, url, base64: url.slice(url.indexOf(",") + 1) };
}
