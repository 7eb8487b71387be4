//! Which programs there are, at which versions, and where they come from.

use std::env::consts::ARCH;

use super::release::Release;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tool {
    KubeApiserver,
    KubeControllerManager,
    KubeScheduler,
    Kubelet,
    KubeProxy,
    Kubectl,
    Helm,
    /// Kubernetes 1.21, for [`crate::Cluster::start_old`].
    OldKubeApiserver,
    OldKubeControllerManager,
    Etcd,
    Etcdctl,
    /// An etcd from before learners.
    OldEtcd,
    NewEtcd,
    CoreDns,
    /// `weed`, an S3 server.
    SeaweedFs,
    /// `moto_server`, in a Python environment whose `python` lies beside it.
    Moto,
    /// It carries AWS's resource schemas.
    CfnLint,
    /// Hetzner's own command-line client.
    Hcloud,
    Prometheus,
    Promtool,
    /// Lua 5.1, the language of Argo CD's health checks.
    Lua,
    CargoDeny,
    Shellcheck,
}

impl Tool {
    pub(super) fn location(self) -> (&'static Package, &'static str) {
        match self {
            Self::KubeApiserver => (&KUBERNETES, "bin/kube-apiserver"),
            Self::KubeControllerManager => (&KUBERNETES, "bin/kube-controller-manager"),
            Self::KubeScheduler => (&KUBERNETES, "bin/kube-scheduler"),
            Self::Kubelet => (&KUBERNETES, "bin/kubelet"),
            Self::KubeProxy => (&KUBERNETES, "bin/kube-proxy"),
            Self::OldKubeApiserver => (&OLD_KUBERNETES, "bin/kube-apiserver"),
            Self::OldKubeControllerManager => (&OLD_KUBERNETES, "bin/kube-controller-manager"),
            Self::Kubectl => (&KUBECTL, "bin/kubectl"),
            Self::Helm => (&HELM, "bin/helm"),
            Self::Etcd => (&ETCD, "bin/etcd"),
            Self::Etcdctl => (&ETCD, "bin/etcdctl"),
            Self::OldEtcd => (&OLD_ETCD, "bin/etcd"),
            Self::NewEtcd => (&NEW_ETCD, "usr/bin/etcd"),
            Self::CoreDns => (&COREDNS, "bin/coredns"),
            Self::SeaweedFs => (&SEAWEEDFS, "bin/weed"),
            Self::Moto => (&MOTO, "bin/moto_server"),
            Self::CfnLint => (&CFN_LINT, "bin/cfn-lint"),
            Self::Hcloud => (&HCLOUD, "usr/bin/hcloud"),
            Self::Prometheus => (&PROMETHEUS, "usr/bin/prometheus"),
            Self::Promtool => (&PROMETHEUS, "usr/bin/promtool"),
            Self::Lua => (&LUA, "usr/bin/lua5.1"),
            Self::CargoDeny => (&CARGO_DENY, "bin/cargo-deny"),
            Self::Shellcheck => (&SHELLCHECK, "usr/bin/shellcheck"),
        }
    }

    /// The pinned version of the package that holds the tool.
    pub fn version(self) -> &'static str {
        self.location().0.version
    }
}

pub(super) struct Package {
    pub name: &'static str,
    /// For distribution packages, whose versions the distribution pins, this counts changes to the list.
    pub version: &'static str,
    pub source: Source,
}

pub(super) enum Source {
    /// From conda-forge, or from the makers' releases of a version where there is no conda client.
    Conda {
        spec: &'static str,
        releases: fn(&str) -> Vec<Release>,
    },
    Debian(&'static [&'static str]),
    /// From one Debian release, whichever the machine runs.
    DebianRelease {
        suite: &'static str,
        packages: &'static [&'static str],
    },
    Python(&'static str),
}

const KUBERNETES_VERSION: &str = "1.34.3";

const KUBERNETES: Package = Package {
    name: "kubernetes",
    version: KUBERNETES_VERSION,
    source: Source::Conda {
        spec: "kubernetes-server",
        releases: |version| {
            let programs = ["kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubelet", "kube-proxy"];
            programs.map(|program| kubernetes_release(version, program)).into()
        },
    },
};

const OLD_KUBERNETES: Package = Package { version: "1.21.2", ..KUBERNETES };

const KUBECTL: Package = Package {
    name: "kubectl",
    version: KUBERNETES_VERSION,
    source: Source::Conda {
        spec: "kubernetes-client",
        releases: |version| vec![kubernetes_release(version, "kubectl")],
    },
};

const HELM: Package = Package {
    name: "helm",
    version: "3.19.0",
    source: Source::Conda {
        spec: "kubernetes-helm",
        releases: |version| {
            let url = format!("https://get.helm.sh/helm-v{version}-linux-{}.tar.gz", go_arch());
            vec![Release::beside(url, "sha256sum", "helm")]
        },
    },
};

const ETCD: Package =
    Package { name: "etcd", version: "3.4.16", source: Source::Conda { spec: "etcd", releases: etcd_release } };

const OLD_ETCD: Package = Package { version: "3.1.16", ..ETCD };

/// conda-forge stops at 3.4.
const NEW_ETCD: Package = Package {
    name: "etcd",
    version: "3.5.16",
    source: Source::DebianRelease { suite: "trixie", packages: &["etcd-server", "etcd-client"] },
};

const COREDNS: Package = Package {
    name: "coredns",
    version: "1.8.4",
    source: Source::Conda {
        spec: "coredns",
        releases: |version| {
            let folder = github("coredns/coredns", &format!("v{version}"));
            vec![Release::beside(format!("{folder}/coredns_{version}_linux_{}.tgz", go_arch()), "sha256", "coredns")]
        },
    },
};

const SEAWEEDFS: Package = Package {
    name: "seaweedfs",
    version: "4.18",
    source: Source::Conda {
        spec: "seaweedfs",
        releases: |version| {
            let folder = github("seaweedfs/seaweedfs", version);
            vec![Release::beside(format!("{folder}/linux_{}.tar.gz", go_arch()), "md5", "weed")]
        },
    },
};

const CARGO_DENY: Package = Package {
    name: "cargo-deny",
    version: "0.19.0",
    source: Source::Conda {
        spec: "cargo-deny",
        releases: |version| {
            let folder = github("EmbarkStudios/cargo-deny", version);
            let url = format!("{folder}/cargo-deny-{version}-{ARCH}-unknown-linux-musl.tar.gz");
            vec![Release::beside(url, "sha256", "cargo-deny")]
        },
    },
};

const MOTO: Package = Package { name: "moto", version: "5.2.7", source: Source::Python("moto[server]") };

const CFN_LINT: Package = Package { name: "cfn-lint", version: "1.64.0", source: Source::Python("cfn-lint") };
const HCLOUD: Package = Package { name: "hcloud", version: "r1", source: Source::Debian(&["hcloud-cli"]) };

/// conda-forge's has no `promtool`, and Debian 13 has moved it to another package.
const PROMETHEUS: Package = Package {
    name: "prometheus",
    version: "2.42.0",
    source: Source::DebianRelease { suite: "bookworm", packages: &["prometheus"] },
};

const LUA: Package = Package { name: "lua", version: "r1", source: Source::Debian(&["lua5.1"]) };

const SHELLCHECK: Package = Package { name: "shellcheck", version: "r1", source: Source::Debian(&["shellcheck"]) };

pub(super) const NODE_SYSTEM: Package = Package {
    name: "node-system",
    version: "r1",
    source: Source::Debian(&[
        "busybox-static",
        "catatonit",
        "containerd",
        "containernetworking-plugins",
        "iproute2",
        "nftables",
        "openssl",
        "runc",
    ]),
};

fn kubernetes_release(version: &str, program: &'static str) -> Release {
    Release::beside(
        format!("https://dl.k8s.io/release/v{version}/bin/linux/{}/{program}", go_arch()),
        "sha256",
        program,
    )
}

fn etcd_release(version: &str) -> Vec<Release> {
    let folder = github("etcd-io/etcd", &format!("v{version}"));
    vec![Release {
        url: format!("{folder}/etcd-v{version}-linux-{}.tar.gz", go_arch()),
        checksums: format!("{folder}/SHA256SUMS"),
        programs: vec!["etcd", "etcdctl"],
    }]
}

fn github(repository: &str, tag: &str) -> String {
    format!("https://github.com/{repository}/releases/download/{tag}")
}

pub(crate) fn go_arch() -> &'static str {
    match ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        other => other,
    }
}
