version: v2
lint:
  use:
    - STANDARD
  # Every task streams the same TaskUpdate, so that one piece of code serves and follows them all.
  ignore_only:
    RPC_REQUEST_RESPONSE_UNIQUE: &stages
      - mcbm/rpc/v1/activation_extractor.proto
      - mcbm/rpc/v1/annotator.proto
      - mcbm/rpc/v1/cbm_trainer.proto
      - mcbm/rpc/v1/concept_namer.proto
      - mcbm/rpc/v1/sae_trainer.proto
    RPC_RESPONSE_STANDARD_NAME: *stages
breaking:
  use:
    - FILE
