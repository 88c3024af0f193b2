// Signing in over a page. It is no modal dialog, so that Stop stays within reach.
import { byId, say } from "./dom.js";

let asking = null;

/** `prove` is given the name and password, and rejects if they are refused. Those who ask at once share one panel. */
export function askToSignIn(prove) {
  asking ??= new Promise((resolve) => {
    const panel = byId("sign-in-template").content.firstElementChild.cloneNode(true);
    const form = panel.querySelector("form");
    const submit = form.querySelector(".primary");

    function close(signedIn) {
      panel.remove();
      asking = null;
      if (signedIn) dispatchEvent(new Event("signedin"));
      resolve(signedIn);
    }

    form.onsubmit = async (event) => {
      event.preventDefault();
      submit.disabled = true;
      try {
        await prove(Object.fromEntries(new FormData(form)));
        close(true);
      } catch (error) {
        if (panel.isConnected) say("sign-in-refusal", error.message);
        submit.disabled = false;
      }
    };
    form.querySelector("[type=button]").onclick = () => close(false);
    // The page beneath has keys of its own.
    panel.onkeydown = (event) => event.stopPropagation();
    document.body.append(panel);
    form.elements.name.focus();
  });
  return asking;
}
