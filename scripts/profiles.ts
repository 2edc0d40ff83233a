/** Pairs of a RoCE and an iWARP profile, which between them have every NIC of the simulator. */
export const VENDOR_PROFILES: readonly string[] = [
  'mlx5,cxgb4',
  'mlx4,irdma-iwarp',
  'irdma-roce,cxgb4',
  'irdma-roce-39,irdma-iwarp-39',
];
