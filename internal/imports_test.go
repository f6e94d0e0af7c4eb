// Package internal_test holds the whole source tree to its shape.
package internal_test

import (
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
)

const module = "github.com/lb-controller/lb-controller/"

// chains give the direction of imports. Within one, no package imports a later one, directly or through others.
var chains = [][]string{
	{
		"pkg/ports", "pkg/capabilities", "pkg/allocator", "pkg/providers", "internal/balancer", "internal/cluster", "internal/service",
		"internal/controller/agenda", "internal/controller/source", "internal/controller/configuration", "internal/controller/frontend",
		"internal/controller/frontend/metal", "internal/controller/frontend/cloud", "internal/controller/planner", "internal/controller/health",
		"internal/controller/store", "internal/controller/core", "internal/controller", "pkg/ccm",
	},
	{
		"api/v1beta1", "internal/balancer", "internal/cluster", "internal/election", "internal/dataplane", "internal/speaker/forwarding",
		"internal/speaker/routes", "internal/speaker/decide", "internal/speaker/source", "pkg/speaker", "internal/cli",
	},
}

// strangers may not import each other at all: the controller and the speaker meet only in stored objects,
// and a back end knows the State and nothing of how it was decided.
var strangers = [][2]string{
	{`^internal/controller`, `^(internal|pkg)/speaker|^internal/dataplane`},
	{`^internal/dataplane/(nftables|ebpf)`, `^internal/(speaker/(decide|source|forwarding|routes)|election)$`},
}

// cores, and all of ours that they import, are pure.
var cores = []string{"internal/controller/core", "internal/speaker/decide", "internal/traffic"}

var (
	impureImport = regexp.MustCompile(`^(os|syscall|net/http|math/rand|crypto/rand|k8s.io/client-go|golang.org/x/(sys|sync|net))($|/)|netlink|nftables|cilium/ebpf|gobgp|prometheus|mdlayher|util/(wait|rand|uuid)$`)
	impureCall   = regexp.MustCompile(`^(time\.(Now|Since|Until|After|AfterFunc|Sleep|Tick|NewTicker|NewTimer)|metav1\.Now\w*|net\.(Dial|Listen|Lookup|Interface)\w*|context\.(With(Timeout|Deadline)|AfterFunc))$`)
)

// sources is the product's code outside tests, by folder.
type sources struct {
	positions *token.FileSet
	files     map[string][]*ast.File
}

func readSources(t *testing.T) sources {
	s := sources{token.NewFileSet(), map[string][]*ast.File{}}
	for _, top := range []string{"api", "internal", "pkg"} {
		err := filepath.WalkDir(filepath.Join("..", top), func(name string, _ fs.DirEntry, err error) error {
			if err != nil || !strings.HasSuffix(name, ".go") || strings.HasSuffix(name, "_test.go") {
				return err
			}
			file, err := parser.ParseFile(s.positions, name, nil, parser.SkipObjectResolution)
			folder := strings.TrimPrefix(path.Dir(name), "../")
			s.files[folder] = append(s.files[folder], file)
			return err
		})
		if err != nil {
			t.Fatal(err)
		}
	}
	return s
}

// reach lists a package and all of ours that it imports, directly or not.
func (s sources) reach(t *testing.T, from string) []string {
	if s.files[from] == nil {
		t.Fatalf("there is no package %s", from)
	}
	reached := []string{from}
	for i := 0; i < len(reached); i++ {
		for _, file := range s.files[reached[i]] {
			for _, spec := range file.Imports {
				if name, ours := strings.CutPrefix(importPath(spec), module); ours && !slices.Contains(reached, name) {
					reached = append(reached, name)
				}
			}
		}
	}
	return reached
}

func importPath(spec *ast.ImportSpec) string {
	name, _ := strconv.Unquote(spec.Path.Value) // The parser has checked it.
	return name
}

func TestTheShapeOfTheCode(t *testing.T) {
	s := readSources(t)
	for _, chain := range chains {
		for i, name := range chain {
			for _, reached := range s.reach(t, name) {
				if slices.Contains(chain[i+1:], reached) {
					t.Errorf("%s imports %s, which comes after it", name, reached)
				}
			}
		}
	}
	for _, pair := range strangers {
		one, other := regexp.MustCompile(pair[0]), regexp.MustCompile(pair[1])
		for name := range s.files {
			for _, reached := range s.reach(t, name) {
				if one.MatchString(name) && other.MatchString(reached) || other.MatchString(name) && one.MatchString(reached) {
					t.Errorf("%s imports %s", name, reached)
				}
			}
		}
	}
	for _, core := range cores {
		for _, name := range s.reach(t, core) {
			for _, file := range s.files[name] {
				ast.Inspect(file, func(node ast.Node) bool {
					if what := impurity(node); what != "" {
						t.Errorf("%s: %s is part of %s, which has no client, socket, goroutine or clock", s.positions.Position(node.Pos()), what, core)
					}
					return true
				})
			}
		}
	}
}

// The scheme of every Kubernetes type doubles the size of a binary. These packages bring it in.
func TestTheCommandLinksNoFullClientset(t *testing.T) {
	heavy := regexp.MustCompile(`^k8s.io/client-go/(kubernetes|informers|discovery|tools/leaderelection)($|/)`)
	s := readSources(t)
	for _, name := range s.reach(t, "internal/cli") {
		for _, file := range s.files[name] {
			for _, spec := range file.Imports {
				if heavy.MatchString(importPath(spec)) {
					t.Errorf("%s: lb-controller would link %s", s.positions.Position(spec.Pos()), importPath(spec))
				}
			}
		}
	}
}

func impurity(node ast.Node) string {
	switch node := node.(type) {
	case *ast.ImportSpec:
		if impureImport.MatchString(importPath(node)) {
			return "the import of " + importPath(node)
		}
	case *ast.GoStmt, *ast.ChanType, *ast.SelectStmt:
		return "a goroutine or a channel"
	case *ast.SelectorExpr:
		if from, ok := node.X.(*ast.Ident); ok && impureCall.MatchString(from.Name+"."+node.Sel.Name) {
			return from.Name + "." + node.Sel.Name
		}
	}
	return ""
}
