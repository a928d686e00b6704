// The photos that a person tries the model on. They stay in this tab's memory, and are sent with each question.

const MAX_UPLOADS = 200;
const MAX_BYTES = 30 * 2 ** 20;
const SIDE = 768;

// Returns the photos that could be prepared. Each of the others adds a note.
export async function prepare(files, room, notes) {
  const prepared = [];
  for (const file of files) {
    try {
      if (room + prepared.length >= MAX_UPLOADS) throw new RangeError(`${MAX_UPLOADS} photos are the most`);
      prepared.push(await encoded(file.name, await shrunk(file)));
    } catch (error) {
      notes.push(`Left out ${file.name}: ${error instanceof RangeError ? error.message : "it cannot be opened"}.`);
    }
  }
  return prepared;
}

// A file that the browser cannot read is sent as it is, since the server also reads HEIC and TIFF.
async function shrunk(file) {
  if (!file.size) throw new RangeError("it is empty");
  if (file.type.startsWith("video/")) throw new RangeError("it is a video");
  const bitmap = await createImageBitmap(file).catch(() => null);
  const scale = bitmap ? SIDE / Math.max(bitmap.width, bitmap.height) : 1;
  if (scale >= 1 && file.size > MAX_BYTES) throw new RangeError("it is too large");
  if (scale >= 1) return file;
  const canvas = new OffscreenCanvas(Math.ceil(bitmap.width * scale), Math.ceil(bitmap.height * scale));
  const pen = Object.assign(canvas.getContext("2d"), { fillStyle: "white", imageSmoothingQuality: "high" });
  pen.fillRect(0, 0, canvas.width, canvas.height);
  pen.drawImage(bitmap, 0, 0, canvas.width, canvas.height);
  return canvas.convertToBlob({ type: "image/jpeg", quality: 0.92 });
}

async function encoded(photo, blob) {
  const url = await new Promise((resolve, reject) => {
    const reader = Object.assign(new FileReader(), { onload: () => resolve(reader.result), onerror: reject });
    reader.readAsDataURL(blob);
  });
  return { photo, caption: photo, url, base64: url.slice(url.indexOf(",") + 1) };
}

// Returns the uploads that are worth sending again after a refusal, and adds a note on the others.
export function survivors(uploads, error, notes) {
  const unreadable = uploads[/^Cannot read image (\d+)/.exec(error.message)?.[1]];
  const largest = error.status === 413 && uploads.reduce((a, b) => (b.base64.length > a.base64.length ? b : a));
  const gone = unreadable || largest;
  if (gone) notes.push(`Left out ${gone.photo}: ${unreadable ? "it is not a photo that can be read" : "it is too large"}.`);
  else notes.push(`Your photos cannot be used. ${error.message}`);
  return gone ? uploads.filter((one) => one !== gone) : [];
}
