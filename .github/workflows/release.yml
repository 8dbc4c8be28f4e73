# Builds every package and image for a tag such as v0.1.0, and drafts a release with their checksums.
name: release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  linux:
    strategy:
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.runner }}
    # The archive and the wheel need a glibc that is no older than the one they were built with.
    container: debian:12
    steps:
      - uses: actions/checkout@v5
      - run: scripts/package.sh deb archive wheel
      - name: The tag names this version
        run: test "v$(build/warmline --version | cut -d' ' -f2)" = "$GITHUB_REF_NAME"
      - uses: actions/upload-artifact@v6
        with:
          name: package-${{ matrix.runner }}
          if-no-files-found: error
          path: |
            build/warmline_*.deb
            build/warmline-*.tar.gz
            build/warmline-*.whl

  macos:
    runs-on: macos-15
    steps:
      - uses: actions/checkout@v5
      - run: scripts/package.sh archive
      - uses: actions/upload-artifact@v6
        with:
          name: package-macos
          if-no-files-found: error
          path: build/warmline-*.tar.gz

  images:
    needs: [linux, macos]
    runs-on: ubuntu-24.04
    permissions:
      contents: read
      packages: write
    strategy:
      matrix:
        include:
          - {target: warmline, backend: "", suffix: ""}
          - {target: engine, backend: "", suffix: -engine-cpu}
          - {target: engine, backend: cuda, suffix: -engine-cuda}
          - {target: engine, backend: rocm, suffix: -engine-hip}
          - {target: engine, backend: vulkan, suffix: -engine-vulkan}
    env:
      TARGET: ${{ matrix.target }}
      BACKEND: ${{ matrix.backend }}
      SUFFIX: ${{ matrix.suffix }}
    steps:
      - uses: actions/checkout@v5
      - name: Build and push
        env:
          TOKEN: ${{ secrets.GITHUB_TOKEN }}
        run: |
          image="ghcr.io/${GITHUB_REPOSITORY,,}$SUFFIX:$GITHUB_REF_NAME"
          docker build --file deploy/Dockerfile --target "$TARGET" --build-arg "BACKEND=$BACKEND" --tag "$image" .
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
          docker push "$image"
          docker inspect --format '{{index .RepoDigests 0}}' "$image" >"image$SUFFIX.txt"
      - uses: actions/upload-artifact@v6
        with:
          name: image${{ matrix.suffix }}
          path: image*.txt

  release:
    needs: images
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v7
        with:
          merge-multiple: true
      - name: Draft the release
        env:
          GH_TOKEN: ${{ secrets.GITHUB_TOKEN }}
          GH_REPO: ${{ github.repository }}
        run: |
          cat image*.txt >IMAGES
          sha256sum warmline* IMAGES >SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --draft --verify-tag --generate-notes warmline* IMAGES SHA256SUMS
