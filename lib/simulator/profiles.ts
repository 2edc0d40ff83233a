/** The rows of native/simulator/profiles.cc, by the device that each replaces. */
export const PROFILES = {
  roce: ['rxe', 'mlx5', 'mlx4', 'irdma-roce', 'irdma-roce-39'],
  iwarp: ['siw', 'irdma-iwarp', 'irdma-iwarp-39', 'cxgb4'],
};

export const PROFILE_NAMES = ['default', ...PROFILES.roce, ...PROFILES.iwarp];
