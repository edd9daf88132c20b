// Calls to the REST API, and the line that tells of their failures.

export const UNREACHABLE = "The service does not answer.";

export async function call(method, path, options = {}) {
  const response = await fetch(path, { method, ...options }).catch(() => {
    throw new Error(UNREACHABLE);
  });
  const answer = await response.json().catch(() => null);
  if (response.ok) return answer;
  const cause = answer?.detail ?? `The service answered ${response.status}.`;
  throw Object.assign(new Error(cause), { status: response.status });
}

export function notify(message) {
  const notice = document.getElementById("notice");
  notice.textContent = message;
  notice.hidden = !message;
}
