import { call } from "./api.js";

const WRONG = "That is not a token of this service.";

function destination() {
  const next = new URLSearchParams(location.search).get("next") ?? "/";
  const url = URL.canParse(next, location.origin) && new URL(next, location.origin);
  return url.origin === location.origin ? url.href : "/";
}

document.getElementById("sign-in")?.addEventListener("submit", async (event) => {
  event.preventDefault();
  const token = document.getElementById("token").value.trim();
  try {
    if (!/^[!-~]+$/.test(token)) throw new Error(WRONG);
    await call("POST", "/v1/session", { headers: { Authorization: `Bearer ${token}` } });
    location.replace(destination());
  } catch (error) {
    const refusal = document.getElementById("refusal");
    refusal.textContent = error.status === 401 ? WRONG : error.message;
    refusal.hidden = false;
  }
});
