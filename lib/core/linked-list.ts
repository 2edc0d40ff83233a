export interface Linked<T> {
  next: T | undefined;
  previous: T | undefined;
}

/** A queue whose members can leave from anywhere. Unlike a Set, it hashes and allocates nothing. */
export class LinkedList<T extends Linked<T>> {
  first: T | undefined;
  last: T | undefined;
  length = 0;

  push(member: T): void {
    const { last } = this;
    member.previous = last;
    if (last === undefined) this.first = member;
    else last.next = member;
    this.last = member;
    this.length++;
  }

  /** Whether this list has `member`. The member must not be in another list. */
  has(member: T): boolean {
    return member.previous !== undefined || this.first === member;
  }

  /** Removes `member`, which must be in this list. */
  remove(member: T): void {
    const { next, previous } = member;
    if (previous === undefined) this.first = next;
    else previous.next = next;
    if (next === undefined) this.last = previous;
    else next.previous = previous;
    member.next = member.previous = undefined;
    this.length--;
  }

  toArray(): T[] {
    const members = [];
    for (let member = this.first; member !== undefined; member = member.next) members.push(member);
    return members;
  }
}
