# shellcheck shell=bash
# Install what the tests need besides Python's packages. .ci/run reads this file.

TOOLS=$PWD/.venv-tools
DEBIAN_PACKAGES=(
    chromium git iproute2 make openssh-client openssh-server openssl slurm-client slurmctld slurmd
    wget
)
declare -A SERVICE_OF=([munge]=munge [openssh-server]=ssh [slurmctld]=slurmctld [slurmd]=slurmd)
DASK_KUBERNETES_RELEASE=2026.3.0

export PATH=$TOOLS/conda/bin:$PATH:/usr/sbin
export UV=$TOOLS/uv/bin/uv DASK_KUBERNETES=$TOOLS/dask-kubernetes

not_installed() {
    local package
    for package; do
        [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] ||
            echo "$package"
    done
}

# The tests start their own servers. So none may start now, nor at the next boot.
install_debian_packages() (
    missing=$(not_installed "${DEBIAN_PACKAGES[@]}")
    [[ $missing ]] || return 0
    new_servers=$(not_installed "${!SERVICE_OF[@]}")
    policy=/usr/sbin/policy-rc.d
    if [[ ! -e $policy ]]; then
        trap 'rm "$policy"' EXIT
        printf '#!/bin/sh\nexit 101\n' >"$policy"
        chmod +x "$policy"
    fi
    apt-get update -qq
    # shellcheck disable=SC2086
    DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends $missing >/dev/null
    if [[ -d /run/systemd/system ]]; then
        for package in $new_servers; do systemctl disable "${SERVICE_OF[$package]}"; done
    fi
)

install_conda_packages() {
    [[ -d $TOOLS/conda ]] ||
        micromamba create -q -y -p "$TOOLS/conda" -c conda-forge docker-compose seaweedfs=4.18
}

install_uv() {
    [[ -x $UV ]] || python3 -m pip install --quiet --target "$TOOLS/uv" uv
}

# Only its schemas are read.
install_dask_kubernetes() {
    "$UV" pip install --quiet --python "$1" --no-deps --target "$DASK_KUBERNETES" \
        "dask-kubernetes==$DASK_KUBERNETES_RELEASE"
}

# Print where an interpreter lies. This fails for a pyenv shim that has nothing behind it.
locate() {
    "$@" -c 'import sys; print(sys.executable)' 2>/dev/null
}

find_python() {
    local version=$1 release
    locate "python$version" && return
    if release=$(pyenv latest "$version" 2>/dev/null); then
        locate env PYENV_VERSION="$release" pyenv exec python && return
    fi
    micromamba create -q -y -p "$TOOLS/python$version" -c conda-forge "python=$version" >&2
    locate "$TOOLS/python$version/bin/python"
}
