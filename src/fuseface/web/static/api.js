// Requests. The token travels in a header: a cookie would also reach other ports of this host.

let token;

export class ApiError extends Error {
  /** `status` is 0 if the server did not respond. */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/** Take the token from the URL's fragment, and remove it from the address bar. */
export async function authenticate() {
  const fragment = new URLSearchParams(location.hash.slice(1));
  history.replaceState(null, "", "/");
  token = fragment.get("token") ?? sessionStorage.getItem("token");
  if (fragment.has("launch")) {
    ({ token } = await requestJson("POST", "/launch", { code: fragment.get("launch") }));
  }
  if (token) sessionStorage.setItem("token", token);
}

async function sendRequest(method, path, body) {
  let response;
  try {
    response = await fetch(`/api${path}`, {
      method,
      cache: "no-store",
      headers: { Authorization: `Bearer ${token}`, "Content-Type": "application/json" },
      body: body && JSON.stringify(body),
    });
  } catch {
    throw new ApiError(0, "the server does not respond");
  }
  if (response.ok) return response;
  const { detail } = await response.json().catch(() => ({}));
  throw new ApiError(response.status, detail ?? `the server failed with status ${response.status}`);
}

export async function requestJson(method, path, body) {
  return (await sendRequest(method, path, body)).json();
}

export async function requestBitmap(path, parameters) {
  const response = await sendRequest("GET", `${path}?${formatQuery(parameters)}`);
  // A Blob that is read from a response may be backed by a file, so this reads into memory.
  return createImageBitmap(new Blob([await response.arrayBuffer()]));
}

export const getFramePath = (fileId, frameIndex) => `/files/${fileId}/frames/${frameIndex}`;

/** An array value repeats its key, and a null value is omitted. */
export function formatQuery(parameters) {
  const pairs = Object.entries(parameters).flatMap(([key, value]) =>
    [value ?? []].flat().map((item) => [key, item]),
  );
  return new URLSearchParams(pairs).toString();
}
