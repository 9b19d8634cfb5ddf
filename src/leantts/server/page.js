const element = (id) => document.getElementById(id);
let running = null;

function report(message, failed = false) {
  element("status").textContent = message;
  element("status").classList.toggle("error", failed);
}

function reportFailure(error) {
  if (error.name === "AbortError") report("Stopped.");
  else if (error instanceof TypeError) report(`The server did not answer (${error.message}).`, true);
  else report(error.message, true);
}

// Paths are relative, so that the page also works under a proxy's prefix.
async function call(path, options = {}) {
  const key = element("key").value.trim();
  const headers = { "Content-Type": "application/json" };
  if (key) headers.Authorization = `Bearer ${key}`;
  const response = await fetch(path, { ...options, headers });
  if (response.ok) return response;
  if (response.status === 401) {
    element("key-field").hidden = false;
    throw new Error(key ? "That API key is wrong." : "Enter this server's API key.");
  }
  const isOurs = response.headers.get("Content-Type") === "application/json";
  throw new Error(isOurs ? (await response.json()).error.message : `Error ${response.status}.`);
}

async function listVoices() {
  const { voices } = await (await call("v1/audio/voices")).json();
  element("voice").replaceChildren(...voices.map((name) => new Option(name, name)));
  if (!running) report("");
}

async function speak(signal) {
  report("Working…");
  const body = JSON.stringify({
    input: element("text").value,
    voice: element("voice").value,
    speed: Number(element("speed").value),
  });
  const audio = await (await call("v1/audio/speech", { method: "POST", body, signal })).blob();
  URL.revokeObjectURL(element("player").src);
  element("player").src = element("download").href = URL.createObjectURL(audio);
  element("result").hidden = false;
  report("Done. This speech is synthetic.");
}

element("form").addEventListener("submit", async (event) => {
  event.preventDefault();
  if (running) return running.abort();
  running = new AbortController();
  element("speak").textContent = "Stop";
  element("form").noValidate = true;
  await speak(running.signal).catch(reportFailure);
  running = null;
  element("speak").textContent = "Speak";
  element("form").noValidate = false;
});
element("speed").addEventListener("input", () => {
  element("speed-shown").textContent = element("speed").value;
});
element("key").addEventListener("change", () => listVoices().catch(reportFailure));
listVoices().catch(reportFailure);
