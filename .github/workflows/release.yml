# On a version tag: builds wheels, an sdist and the image. The repository variables IMAGE_REGISTRY
# and IMAGE_NAME, and the secrets REGISTRY_USER and REGISTRY_PASSWORD, say where the image goes.
name: release
on:
  push:
    tags: ["v*"]
permissions:
  contents: read

jobs:
  test:
    uses: ./.github/workflows/test.yml

  wheels:
    needs: test
    strategy:
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm, macos-15]
    runs-on: ${{ matrix.runner }}
    steps:
    - uses: actions/checkout@v4
    - uses: PyO3/maturin-action@v1
      with:
        maturin-version: v1.16.0
        manylinux: "2_28"
        args: --release --out dist ${{ matrix.runner == 'ubuntu-24.04' && '--sdist' || '' }}
    - uses: actions/upload-artifact@v4
      with:
        name: dist-${{ matrix.runner }}
        path: dist

  publish:
    needs: wheels
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
    - uses: actions/download-artifact@v4
      with:
        path: dist
        merge-multiple: true
    - run: gh release create "$GITHUB_REF_NAME" dist/* --repo "$GITHUB_REPOSITORY" --generate-notes
      env:
        GH_TOKEN: ${{ github.token }}

  image:
    needs: test
    runs-on: ubuntu-24.04
    env:
      REGISTRY: ${{ vars.IMAGE_REGISTRY }}
      NAME: ${{ vars.IMAGE_NAME }}
    steps:
    - uses: actions/checkout@v4
    - run: docker build --tag "${REGISTRY:-localhost}/${NAME:-kwokfast}:${GITHUB_REF_NAME#v}" .
    - if: vars.IMAGE_REGISTRY != ''
      run: |
        echo "$PASSWORD" | docker login "$REGISTRY" --username "$USERNAME" --password-stdin
        docker push "$REGISTRY/${NAME:-kwokfast}:${GITHUB_REF_NAME#v}"
      env:
        USERNAME: ${{ secrets.REGISTRY_USER }}
        PASSWORD: ${{ secrets.REGISTRY_PASSWORD }}
