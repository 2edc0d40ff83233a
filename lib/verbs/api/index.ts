/** The public declarations of verbs. Nothing in this folder imports the classes behind them. */
export * from './completions';
export type * from './devices';
export type * from './options';
export * from './remote-region';
export type * from './resources';
