// Classifies page views with a third-party regex library and a lookup table. Run `npm install`
// before the build. The step's config is, for example, `{ regions = { DE = "emea", US = "amer" } }`.

import { isbot } from "isbot";
import { defineMapper, unchanged } from "./sdk/wasmweir.js";

export const { setup, mapper } = defineMapper(
  {
    reads: ["value.user_agent", "value.country"],
    config({ regions }) {
      if (typeof regions !== "object" || regions === null) {
        throw new Error("config.regions must be a table from country code to region");
      }
      return { regions: new Map(Object.entries(regions)) };
    },
  },
  ({ value: { user_agent: userAgent, country } }, { regions }) => {
    if (typeof userAgent !== "string") throw new Error("value.user_agent is not a string");
    return unchanged()
      .set("value.is_bot", isbot(userAgent))
      .set("value.region", regions.get(country) ?? null);
  },
);
