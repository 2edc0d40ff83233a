/** Values of RDMA_SIMULATOR_PROFILE that between them have every NIC of the simulator. */
export const NIC_PROFILES: readonly string[] = [
  'mlx5,irdma-iwarp',
  'mlx4,cxgb4',
  'irdma-roce',
  'irdma-roce-39,irdma-iwarp-39',
];
