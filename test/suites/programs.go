package suites

import (
	"strings"

	"slipway/internal/bundle"
	"slipway/internal/toolchain"
)

// KubeadmBuild makes kubeadm's suite for a Kubernetes version, such as "1.37.2". It is all that CI compiles.
func KubeadmBuild(version string) toolchain.GoBuild {
	build := bundle.KubernetesBuild("kubeadm-suite", "v"+version)
	build.Tests = []string{"test/e2e_kubeadm"}
	return build
}

// ConformanceBuild makes the suite that has the conformance tests, its runner, and the program of most of its pods.
func ConformanceBuild(version string) toolchain.GoBuild {
	build := bundle.KubernetesBuild("conformance-suite", "v"+version)
	build.Tests = []string{"test/e2e"}
	build.Commands = []string{"test/images/agnhost"}
	build.Tools = []string{"github.com/onsi/ginkgo/v2/ginkgo"}
	return build
}

// SampleServerBuild makes the API server that one conformance test runs.
// As a tool of ConformanceBuild it would raise the versions of shared modules, and all of Kubernetes would be compiled again.
func SampleServerBuild(version string) toolchain.GoBuild {
	return toolchain.GoBuild{Name: "sample-apiserver", Module: "k8s.io/sample-apiserver", Version: "v0." + strings.TrimPrefix(version, "1.")}
}
