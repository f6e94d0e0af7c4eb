package main

import (
	"archive/tar"
	"bytes"
	"encoding/pem"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path"
	"path/filepath"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"golang.org/x/crypto/x509roots/fallback/bundle"
)

const (
	versionVariable = "github.com/lb-controller/lb-controller/internal/version.Version"
	binDir          = "/usr/local/bin"
	rootsFile       = "/etc/ssl/certs/ca-certificates.crt"
	// A number, so that the kubelet can check runAsNonRoot.
	user = "65532:65532"
)

// build returns an image of one program. It holds no time, so the same binary gives the same digest.
func build(pkg, version string, platform v1.Platform) (v1.Image, error) {
	binary, err := compile(pkg, version, platform)
	if err != nil {
		return nil, err
	}
	program := path.Join(binDir, path.Base(pkg))
	layer, err := pack(program, binary)
	if err != nil {
		return nil, err
	}
	image, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{
		OS:           platform.OS,
		Architecture: platform.Architecture,
		RootFS:       v1.RootFS{Type: "layers"},
		Config: v1.Config{
			Entrypoint: []string{program},
			Env:        []string{"PATH=" + binDir},
			User:       user,
			Labels: map[string]string{
				"org.opencontainers.image.title":    path.Base(pkg),
				"org.opencontainers.image.version":  version,
				"org.opencontainers.image.licenses": "Apache-2.0",
			},
		},
	})
	if err != nil {
		return nil, err
	}
	return mutate.AppendLayers(image, layer)
}

// compile passes only linker flags, so it shares the build cache. Others come from GOFLAGS.
func compile(pkg, version string, platform v1.Platform) ([]byte, error) {
	dir, err := os.MkdirTemp("", "image")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(dir)
	file := filepath.Join(dir, "program")
	cmd := exec.Command("go", "build", "-o", file, "-ldflags", "-s -w -X "+versionVariable+"="+version, pkg)
	cmd.Env = append(os.Environ(), "CGO_ENABLED=0", "GOOS="+platform.OS, "GOARCH="+platform.Architecture)
	if output, err := cmd.CombinedOutput(); err != nil {
		return nil, fmt.Errorf("compiling for %s: %w\n%s", platform, err, output)
	}
	return os.ReadFile(file)
}

func pack(program string, binary []byte) (v1.Layer, error) {
	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	for _, dir := range []string{"etc/", "etc/ssl/", "etc/ssl/certs/", "usr/", "usr/local/", "usr/local/bin/"} {
		if err := w.WriteHeader(&tar.Header{Typeflag: tar.TypeDir, Name: dir, Mode: 0o755}); err != nil {
			return nil, err
		}
	}
	for _, file := range []struct {
		name    string
		mode    int64
		content []byte
	}{{rootsFile, 0o644, roots()}, {program, 0o755, binary}} {
		if err := w.WriteHeader(&tar.Header{Name: file.name[1:], Mode: file.mode, Size: int64(len(file.content))}); err != nil {
			return nil, err
		}
		if _, err := w.Write(file.content); err != nil {
			return nil, err
		}
	}
	if err := w.Close(); err != nil {
		return nil, err
	}
	return tarball.LayerFromOpener(func() (io.ReadCloser, error) {
		return io.NopCloser(bytes.NewReader(archive.Bytes())), nil
	}, tarball.WithCompressedCaching)
}

// roots is Mozilla's bundle, for the clouds' APIs. The build machine's own would bring its private roots along.
func roots() []byte {
	var text []byte
	for root := range bundle.Roots() {
		// A PEM file cannot say that a root is trusted only in part.
		if root.Constraint == nil {
			text = append(text, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: root.Certificate})...)
		}
	}
	return text
}
