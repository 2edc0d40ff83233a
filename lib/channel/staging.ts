/**
 * Registered buffers that stay pinned only while traffic needs them. They only add speed, so no
 * transfer depends on getting one.
 */
import type { MemoryRegion, ProtectionDomain } from '..';
import { clearInterval, now, setInterval } from '../core/realm';
import { hasHeadroom } from '../verbs/local-domain';

const SWEEP_MS = 1000;
/** A region is kept only while the traffic between two sweeps would fill it this many times. */
const FILLS_TO_KEEP = 4;

interface Block {
  readonly region: MemoryRegion;
  /** How many of the region's buffers are in use. */
  taken: number;
  isRetired: boolean;
}

export interface StagingBuffer {
  readonly region: MemoryRegion;
  /** The bytes of the whole region. */
  readonly bytes: Buffer;
  readonly offset: number;
  readonly length: number;
  /** Undefined for a buffer that `Staging` does not own. */
  readonly block: Block | undefined;
}

export interface StagingShape {
  bufferBytes: number;
  buffersPerRegion: number;
  maxRegions: number;
}

export function cutIntoBuffers(
  region: MemoryRegion,
  length: number,
  block?: Block,
): StagingBuffer[] {
  return Array.from({ length: region.length / length }, (_, index) => ({
    region,
    bytes: region.buffer,
    offset: index * length,
    length,
    block,
  }));
}

/** This thread's instances that hold regions. */
const holders = new Set<Staging>();

export class Staging {
  /** Gives up every region once pinned memory gets scarce, because new channels need it more. */
  static makeRoom(): void {
    if (holders.size === 0 || hasHeadroom(0)) return;
    for (const staging of holders) staging.#keepOnly(0);
  }

  /**
   * The bytes moved since the last sweep, with or without these buffers. The owner adds to this
   * count.
   */
  traffic = 0;
  /** Exists while a region is being registered. The promise never rejects. */
  growth: Promise<void> | undefined;

  readonly #pd: ProtectionDomain;
  readonly #shape: StagingShape;
  readonly #onRetired: (() => void) | undefined;
  readonly #blocks: Block[] = [];
  #free: StagingBuffer[] = [];
  #refusedAt = -Infinity;
  #timer: NodeJS.Timeout | undefined;
  #hasGrown = false;
  #isOver = false;

  /**
   * `onRetired` is called when a region that is to be freed still has buffers in use. The regions
   * close with `pd`.
   */
  constructor(pd: ProtectionDomain, shape: StagingShape, onRetired?: () => void) {
    this.#pd = pd;
    this.#shape = shape;
    this.#onRetired = onRetired;
    void pd.closed.then(() => {
      this.#isOver = true;
      this.#stopSweeping();
    });
  }

  get available(): number {
    return this.#free.length;
  }

  take(): StagingBuffer | undefined {
    const buffer = this.#free.pop();
    if (buffer !== undefined) buffer.block!.taken++;
    return buffer;
  }

  giveBack(buffer: StagingBuffer): void {
    const block = buffer.block!;
    block.taken--;
    if (!block.isRetired) this.#free.push(buffer);
    else if (block.taken === 0) void block.region.close();
  }

  /**
   * Starts to register one more region, off the event loop. Returns undefined if no new region is
   * on its way.
   */
  grow(): Promise<void> | undefined {
    const { bufferBytes, buffersPerRegion, maxRegions } = this.#shape;
    if (this.growth !== undefined || this.#blocks.length === maxRegions) return this.growth;
    if (now() - this.#refusedAt < SWEEP_MS) return undefined;
    const bytes = bufferBytes * buffersPerRegion;
    const onRefused = (): undefined => void (this.#refusedAt = now());
    if (!hasHeadroom(bytes)) return onRefused();
    return (this.growth = this.#pd
      .allocateAsync(bytes)
      .then((region) => this.#add(region), onRefused)
      .finally(() => (this.growth = undefined)));
  }

  #add(region: MemoryRegion): void {
    const block = { region, taken: 0, isRetired: false };
    this.#blocks.push(block);
    this.#free.push(...cutIntoBuffers(region, this.#shape.bufferBytes, block));
    this.#hasGrown = true;
    if (this.#isOver) return;
    holders.add(this);
    this.#timer ??= setInterval(() => this.#sweep(), SWEEP_MS).unref();
  }

  #sweep(): void {
    const { bufferBytes, buffersPerRegion } = this.#shape;
    const earned = Math.floor(this.traffic / (FILLS_TO_KEEP * bufferBytes * buffersPerRegion));
    // The newest region has not had a whole sweep in which to earn its place.
    const count = earned + Number(this.#hasGrown);
    this.traffic = 0;
    this.#hasGrown = false;
    this.#keepOnly(count);
  }

  #stopSweeping(): void {
    this.#timer = void clearInterval(this.#timer);
    holders.delete(this);
  }

  #keepOnly(count: number): void {
    const retired = this.#blocks.splice(count);
    if (this.#blocks.length === 0) this.#stopSweeping();
    for (const block of retired) {
      block.isRetired = true;
      if (block.taken === 0) void block.region.close();
    }
    if (retired.length > 0) this.#free = this.#free.filter(({ block }) => !block!.isRetired);
    if (retired.some(({ taken }) => taken > 0)) this.#onRetired?.();
  }
}
