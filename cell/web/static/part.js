import { Viewer } from "./viewer.js";

await new Viewer().load();
