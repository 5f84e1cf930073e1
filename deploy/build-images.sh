#!/usr/bin/env bash
# Builds $REGISTRY/SERVICE:VERSION-VARIANT for the services named, or for all seven. See docs/deployment.md.
#   [REGISTRY=mcbm] [VARIANTS="cpu cuda"] [ENGINE=docker] [BUILD_FLAGS=...] [PUSH=1] build-images.sh [SERVICE...]
set -euo pipefail
cd "$(dirname "$0")/.."

engine=${ENGINE:-$(command -v docker || command -v podman || command -v buildah)} ||
  { echo "Install Docker, Podman or Buildah to build images." >&2; exit 1; }
version=$(sed -n 's/^version = "\(.*\)"$/\1/p' pyproject.toml)
read -ra flags <<<"${BUILD_FLAGS:-}"
export BUILDAH_LAYERS=${BUILDAH_LAYERS:-true} # as Docker does, so that the images share torch

for variant in ${VARIANTS:-cpu cuda}; do
  case $variant in
    cpu) all="activation-extractor sae-trainer concept-namer annotator cbm-trainer inference orchestrator" ;;
    cuda) all="activation-extractor sae-trainer concept-namer cbm-trainer inference" ;;
    *) echo "There is no variant $variant. Set VARIANTS to cpu, cuda or both." >&2; exit 1 ;;
  esac
  for service in ${*:-$all}; do
    image=${REGISTRY:-mcbm}/$service:$version-$variant
    "$engine" build --file deploy/Dockerfile --target "$service" --build-arg "VARIANT=$variant" --tag "$image" \
      ${flags[@]+"${flags[@]}"} .
    if [ "${PUSH:-}" = 1 ]; then "$engine" push "$image"; fi
  done
done
