package main

import (
	"archive/tar"
	"bytes"
	"crypto/x509"
	"debug/elf"
	"errors"
	"io"
	"log"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/validate"

	"github.com/lb-controller/lb-controller/internal/testenv"
)

const hello = "./testdata/hello"

var machines = map[string]elf.Machine{"amd64": elf.EM_X86_64, "arm64": elf.EM_AARCH64}

func TestPushServesEachArchitecture(t *testing.T) {
	testenv.Program(t, "go")
	t.Setenv("DOCKER_CONFIG", t.TempDir())
	t.Setenv("HOME", keepGoDirs(t))
	server := httptest.NewServer(registry.New(registry.Logger(log.New(io.Discard, "", 0))))
	defer server.Close()
	prefix := server.Listener.Addr().String() + "/infra"

	if err := run([]string{"-version", "1.2.3+a", "-registry", prefix, "-push", hello}, io.Discard); err != nil {
		t.Fatal(err)
	}

	tag, err := name.NewTag(prefix + "/hello:1.2.3_a")
	if err != nil {
		t.Fatal(err)
	}
	for architecture := range machines {
		image, err := remote.Image(tag, remote.WithPlatform(v1.Platform{OS: "linux", Architecture: architecture}))
		if err != nil {
			t.Fatal(err)
		}
		checkImage(t, image, architecture, "1.2.3+a")
	}
}

// keepGoDirs returns an empty home, with no registry credentials, while go keeps its settings and caches.
func keepGoDirs(t *testing.T) string {
	for _, variable := range []string{"GOENV", "GOCACHE", "GOMODCACHE"} {
		value, err := exec.Command("go", "env", variable).Output()
		if err != nil {
			t.Fatal(err)
		}
		t.Setenv(variable, strings.TrimSpace(string(value)))
	}
	return t.TempDir()
}

func TestTarballsAreReproducible(t *testing.T) {
	testenv.Program(t, "go")
	var archives [2][]byte
	for i := range archives {
		dir := filepath.Join(t.TempDir(), "new")
		if err := run([]string{"-version", "1.2.3", "-architectures", "amd64", "-output", dir, hello}, io.Discard); err != nil {
			t.Fatal(err)
		}
		file := filepath.Join(dir, "hello-amd64.tar")
		tag, err := name.NewTag("localhost/hello:1.2.3")
		if err != nil {
			t.Fatal(err)
		}
		image, err := tarball.ImageFromPath(file, &tag)
		if err != nil {
			t.Fatal(err)
		}
		checkImage(t, image, "amd64", "1.2.3")
		if archives[i], err = os.ReadFile(file); err != nil {
			t.Fatal(err)
		}
	}
	if !bytes.Equal(archives[0], archives[1]) {
		t.Error("two builds differ")
	}
}

func TestBadArgumentsSayWhy(t *testing.T) {
	for args, want := range map[string]string{
		hello:                                  "give -version",
		"-version 1":                           "name at least one main package",
		"-version 1 -architectures , " + hello: "give -architectures",
		"-version 1 -architectures x " + hello: "compiling for linux/x",
	} {
		if err := run(strings.Fields(args), io.Discard); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", args, err, want)
		}
	}
}

func TestPushNeedsAHost(t *testing.T) {
	for registry, want := range map[string]bool{
		"localhost": false, "team/infra": false, "team/v1.2": false,
		"localhost:5000": true, "registry.example.com/infra": true,
	} {
		if got := namesHost(registry); got != want {
			t.Errorf("namesHost(%q) = %v", registry, got)
		}
	}
}

func checkImage(t *testing.T, image v1.Image, architecture, version string) {
	t.Helper()
	if err := validate.Image(image); err != nil {
		t.Error(err)
	}
	config, err := image.ConfigFile()
	if err != nil {
		t.Fatal(err)
	}
	if config.Architecture != architecture || config.Config.User != "65532:65532" {
		t.Errorf("got an image for %s that runs as %q", config.Architecture, config.Config.User)
	}
	files := filesOf(t, image)
	if !x509.NewCertPool().AppendCertsFromPEM(files[rootsFile]) {
		t.Error("the image has no root certificates")
	}

	binary := files[config.Config.Entrypoint[0]]
	parsed, err := elf.NewFile(bytes.NewReader(binary))
	if err != nil {
		t.Fatalf("the entry point: %v", err)
	}
	if parsed.Machine != machines[architecture] {
		t.Errorf("the %s image holds a program for %s", architecture, parsed.Machine)
	}
	if parsed.Section(".interp") != nil {
		t.Error("the program is not static")
	}
	if runtime.GOOS != "linux" || runtime.GOARCH != architecture {
		return
	}
	program := filepath.Join(t.TempDir(), "hello")
	if err := os.WriteFile(program, binary, 0o755); err != nil {
		t.Fatal(err)
	}
	if got, err := exec.Command(program).Output(); err != nil || string(got) != version {
		t.Errorf("the program printed %q (%v), want %q", got, err, version)
	}
}

func filesOf(t *testing.T, image v1.Image) map[string][]byte {
	t.Helper()
	stream := mutate.Extract(image)
	defer stream.Close()
	files := map[string][]byte{}
	for archive := tar.NewReader(stream); ; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return files
		}
		if err != nil {
			t.Fatal(err)
		}
		if files["/"+header.Name], err = io.ReadAll(archive); err != nil {
			t.Fatal(err)
		}
	}
}
