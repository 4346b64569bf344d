import { defineProcessor } from "./sdk/processor.js";
import { emit, type State, unchanged } from "./sdk/wasmweir.js";

interface Stored {
  total: number;
}

interface Value {
  n: number;
  state: Stored;
  at?: number;
}

function emitState({ key, time, value, timer }: State<Stored>) {
  return emit({ key, time, state: value, timer });
}

export const { setup, migration, processor } = defineProcessor<Value, Stored>(
  {
    stateVersion: 2,
    onTimer(state) {
      const event = emitState(state);
      state.clear();
      return event;
    },
    migrate(total, version) {
      if (version !== 1) throw new Error(`unknown state version ${version}`);
      return { total };
    },
  },
  ({ headers, value }, state) => {
    switch (headers.op) {
      case "get":
        return emitState(state);
      case "add":
        state.value ??= { total: 0 };
        state.value.total += value.n;
        return emit(state.value);
      case "set":
        state.value = value.state;
        return null;
      case "clear":
        state.clear();
        return null;
      case "timer":
        if (value.at === undefined) state.clearTimer();
        else state.setTimer(value.at);
        return null;
      case "keep":
        state.value = { total: 0 };
        return unchanged();
      case "fail":
        state.value = { total: -1 };
        state.setTimer(1);
        throw new Error("requested failure");
      default:
        throw new Error("unknown op");
    }
  },
);
