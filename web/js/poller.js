// Repeats a job, never two at once, and slowly or not at all while the tab is hidden.

export class Poller {
  #timer;
  #busy = false;
  #again = false;
  #stopped = false;
  #onVisibility = () => (document.hidden ? this.#schedule() : this.now());

  /** `job` handles its own errors. */
  constructor(job, { everyMs, hiddenEveryMs = null }) {
    Object.assign(this, { job, everyMs, hiddenEveryMs });
    document.addEventListener("visibilitychange", this.#onVisibility);
  }

  async now() {
    this.#again = true;
    if (this.#busy) return;
    clearTimeout(this.#timer);
    this.#busy = true;
    try {
      while (this.#again && !this.#stopped) {
        this.#again = false;
        await this.job();
      }
    } finally {
      this.#busy = false;
      this.#schedule();
    }
  }

  stop() {
    this.#stopped = true;
    clearTimeout(this.#timer);
    document.removeEventListener("visibilitychange", this.#onVisibility);
  }

  #schedule() {
    clearTimeout(this.#timer);
    const wait = document.hidden ? this.hiddenEveryMs : this.everyMs;
    if (wait !== null && !this.#stopped) this.#timer = setTimeout(() => this.now(), wait);
  }
}
