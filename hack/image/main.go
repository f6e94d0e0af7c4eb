// Command image packs static Go programs into container images, with no base image and no engine.
//
//	go run ./hack/image -version 0.1.0 -output dist ./cmd/lb-controller
//	go run ./hack/image -version 0.1.0 -registry registry.example.com/infra -push ./cmd/lb-controller
package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"strings"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
)

type options struct {
	registry      string
	tag           string
	version       string
	architectures []string
	output        string
	push          bool
}

func main() {
	if err := run(os.Args[1:], os.Stdout); err != nil {
		fmt.Fprintln(os.Stderr, "image:", err)
		os.Exit(1)
	}
}

func run(args []string, out io.Writer) error {
	var o options
	flags := flag.NewFlagSet("image", flag.ContinueOnError)
	flags.StringVar(&o.registry, "registry", "localhost", "what comes before the program's name in an image's name")
	flags.StringVar(&o.version, "version", "", "the version that the programs report, and the tag (required)")
	flags.StringVar(&o.output, "output", "dist", "folder for the tarballs, one for each program and architecture")
	flags.BoolVar(&o.push, "push", false, "push one multi-architecture image for each program, in place of tarballs")
	architectures := flags.String("architectures", "amd64,arm64", "comma-separated Go architectures")
	if err := flags.Parse(args); err != nil {
		return err
	}
	o.architectures = strings.FieldsFunc(*architectures, func(r rune) bool { return r == ',' || r == ' ' })
	// A tag cannot hold the "+" of a version's build metadata.
	o.tag = strings.ReplaceAll(o.version, "+", "_")
	switch {
	case o.version == "":
		return errors.New("give -version")
	case len(o.architectures) == 0:
		return errors.New("give -architectures, such as amd64,arm64")
	case flags.NArg() == 0:
		return errors.New("name at least one main package, such as ./cmd/lb-controller")
	case o.push && !namesHost(o.registry):
		return fmt.Errorf("%q is not a registry to push to; start it with a host, as in registry.example.com/infra", o.registry)
	}
	for _, pkg := range flags.Args() {
		if err := publish(pkg, o, out); err != nil {
			return fmt.Errorf("%s: %w", pkg, err)
		}
	}
	return nil
}

// namesHost keeps a bare word from being taken for an account on a public registry.
func namesHost(registry string) bool {
	host, _, _ := strings.Cut(registry, "/")
	return strings.ContainsAny(host, ".:")
}

func publish(pkg string, o options, out io.Writer) error {
	program := path.Base(pkg)
	tag, err := name.NewTag(strings.TrimSuffix(o.registry, "/") + "/" + program + ":" + o.tag)
	if err != nil {
		return err
	}
	index := mutate.IndexMediaType(empty.Index, types.DockerManifestList)
	for _, architecture := range o.architectures {
		platform := v1.Platform{OS: "linux", Architecture: architecture}
		image, err := build(pkg, o.version, platform)
		if err != nil {
			return err
		}
		if o.push {
			index = mutate.AppendManifests(index, mutate.IndexAddendum{Add: image, Descriptor: v1.Descriptor{Platform: &platform}})
			continue
		}
		if err := os.MkdirAll(o.output, 0o755); err != nil {
			return err
		}
		file := filepath.Join(o.output, program+"-"+architecture+".tar")
		if err := tarball.WriteToFile(file, tag, image); err != nil {
			return err
		}
		fmt.Fprintf(out, "%s holds %s\n", file, tag)
	}
	if !o.push {
		return nil
	}
	if err := remote.WriteIndex(tag, index, remote.WithAuthFromKeychain(authn.DefaultKeychain)); err != nil {
		return fmt.Errorf("pushing %s: %w", tag, err)
	}
	digest, err := index.Digest()
	if err != nil {
		return err
	}
	fmt.Fprintf(out, "pushed %s@%s\n", tag, digest)
	return nil
}
