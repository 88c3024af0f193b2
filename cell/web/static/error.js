// The cell's own screen has no browser buttons.
import { byId } from "./dom.js";

byId("back").onclick = () => (document.referrer ? history.back() : location.assign("/"));
