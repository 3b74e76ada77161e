# Publishes a release when a tag such as v0.1.0 is pushed. See docs/releasing.md.
name: release
on:
  push:
    tags: ["v*"]
permissions:
  contents: read
env:
  IMAGE: ${{ vars.IMAGE }}
defaults:
  run:
    # A login shell finds what micromamba has installed.
    shell: bash -leo pipefail {0}

jobs:
  binary:
    strategy:
      matrix:
        # The oldest runners, since a binary needs the C library that it was built with or a later one.
        include:
          - {platform: linux-amd64, runner: ubuntu-22.04}
          - {platform: linux-arm64, runner: ubuntu-22.04-arm}
          - {platform: darwin-amd64, runner: macos-15-intel}
          - {platform: darwin-arm64, runner: macos-15}
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v4
      - name: Check the tag and the settings
        run: |
          test "$GITHUB_REF_NAME" = "v$(.ci/release version)"
          test -n "$IMAGE"
      - name: Build
        run: |
          rustup toolchain install 1.95 --profile minimal
          ROLLCALL_RELEASE_IMAGE=$IMAGE:$(.ci/release version) cargo +1.95 build --locked --release --bin rollcall
          target/release/rollcall bootstrap --print > /dev/null
          .ci/release archive ${{ matrix.platform }} target/release/rollcall out
      - uses: actions/upload-artifact@v4
        with: {name: "${{ matrix.platform }}", path: out}

  image:
    needs: binary
    strategy:
      matrix:
        include:
          - {arch: amd64, runner: ubuntu-24.04}
          - {arch: arm64, runner: ubuntu-24.04-arm}
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with: {name: "linux-${{ matrix.arch }}", path: out}
      - uses: mamba-org/setup-micromamba@v2
        with: {environment-name: tools, create-args: kubernetes-helm=4 kustomize crane}
      - name: Build
        run: |
          sudo apt-get update && sudo apt-get install -y debootstrap debian-archive-keyring umoci
          tar -xzf out/*.tar.gz rollcall
          sudo .ci/image rollcall "$CONDA_PREFIX/bin" layout
          sudo chown -R "$USER" layout
      - name: Push
        env:
          USERNAME: ${{ secrets.REGISTRY_USERNAME }}
          PASSWORD: ${{ secrets.REGISTRY_PASSWORD }}
        run: |
          crane auth login "${IMAGE%%/*}" --username "$USERNAME" --password-stdin <<< "$PASSWORD"
          crane push layout "$IMAGE:$(.ci/release version)-${{ matrix.arch }}"

  publish:
    needs: image
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with: {path: out, merge-multiple: true}
      - uses: mamba-org/setup-micromamba@v2
        with: {environment-name: tools, create-args: kubernetes-helm=4 crane}
      - name: Join the images
        env:
          USERNAME: ${{ secrets.REGISTRY_USERNAME }}
          PASSWORD: ${{ secrets.REGISTRY_PASSWORD }}
        run: |
          crane auth login "${IMAGE%%/*}" --username "$USERNAME" --password-stdin <<< "$PASSWORD"
          image=$IMAGE:$(.ci/release version)
          crane index append --manifest "$image-amd64" --manifest "$image-arm64" --tag "$image"
          sed -i "s|^image: .*|image: \"$image\"|" deploy/values.yaml
      - name: Publish
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          helm package deploy --destination out
          .ci/release index "$GITHUB_SERVER_URL/$GITHUB_REPOSITORY/releases/download/$GITHUB_REF_NAME" out
          gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes out/*
