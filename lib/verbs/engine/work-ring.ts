import { createWork, discardWork, GENERATION_MASK } from './ledger';
import { type Completion, type Work, type WorkOwner, WorkState } from './work';

const MIN_LENGTH = 4;

/**
 * The Works of one queue, in the order of their operations. They are used again and again, so
 * steady traffic allocates none.
 */
export abstract class WorkRing implements WorkOwner {
  /** Its length is a power of two, or 0. */
  protected works: Work[] = [];
  protected mask = 0;
  /** Where the next operation goes. */
  protected head = 0;
  /** The index of the oldest that waits in software, while any does. */
  protected firstWaiting = 0;

  abstract complete(work: Work, completion: Completion | undefined): void;

  /** Oldest first. */
  unsettled(): Work[] {
    const { works, head } = this;
    const inOrder = [...works.slice(head), ...works.slice(0, head)];
    return inOrder.filter((work) => work.state !== WorkState.Free);
  }

  protected takeWork(): Work {
    if (this.mask === 0 || this.works[this.head].state !== WorkState.Free) this.makeRoom();
    const work = this.works[this.head];
    this.head = (this.head + 1) & this.mask;
    work.generation = (work.generation + 1) & GENERATION_MASK;
    return work;
  }

  /** All must be free. */
  protected discardWorks(): void {
    this.works.forEach(discardWork);
    this.works = [];
    this.mask = this.head = 0;
  }

  /**
   * The ring is full, or has come round to an operation that later ones overtook. The unsettled
   * move together, and at least as many free ones follow them. Any `older` ones go in front.
   */
  protected makeRoom(older: Work[] = []): void {
    const unsettled = [...older, ...this.unsettled()];
    const works = [...unsettled, ...this.works.filter((work) => work.state === WorkState.Free)];
    let length = MIN_LENGTH;
    while (length < works.length || length < unsettled.length * 2) length *= 2;
    while (works.length < length) works.push(createWork(this));
    this.works = works;
    this.mask = length - 1;
    this.head = unsettled.length;
    this.firstWaiting = unsettled.findIndex((work) => work.state === WorkState.Waiting);
  }
}
