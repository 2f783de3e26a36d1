export class Queue {
  /** Adds an item to the end of the queue. */
  push(item: string) { this.items.push(item); }

  /** Takes the first item of the queue. */
  take = () => this.items.shift();

  /** Saves the queue after a pause. */
  save = timers.debounce(() => store.write(this.items));

  /** Counts the items of the queue. */
  count(): number { return this.items.length; }
}
