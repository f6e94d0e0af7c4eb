package main

import (
	"cmp"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"io"
	"io/fs"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// parseProduct parses the Go files that make up the commands.
func parseProduct(root string) (files []*ast.File, err error) {
	for _, dir := range []string{"api", "cmd", "internal", "pkg"} {
		err := filepath.WalkDir(filepath.Join(root, dir), func(path string, _ fs.DirEntry, err error) error {
			if err != nil || filepath.Ext(path) != ".go" || strings.HasSuffix(path, "_test.go") || strings.Contains(path, "/testdata/") {
				return err
			}
			file, err := parser.ParseFile(token.NewFileSet(), path, nil, parser.ParseComments|parser.SkipObjectResolution)
			files = append(files, file)
			return err
		})
		if err != nil {
			return nil, err
		}
	}
	return files, nil
}

// each visits every node of one type.
func each[T ast.Node](root ast.Node, visit func(T)) {
	for node := range ast.Preorder(root) {
		if typed, ok := node.(T); ok {
			visit(typed)
		}
	}
}

// literal is the value of a string literal, or of a sum of them. For anything else it is empty.
func literal(expression ast.Expr) string {
	switch e := expression.(type) {
	case *ast.BasicLit:
		value, _ := strconv.Unquote(e.Value)
		return value
	case *ast.BinaryExpr:
		if left, right := literal(e.X), literal(e.Y); left != "" && right != "" {
			return left + right
		}
	}
	return ""
}

// fields are the string literals of a struct literal, by field name.
func fields(expression ast.Expr) map[string]string {
	values := map[string]string{}
	if composite, ok := expression.(*ast.CompositeLit); ok {
		for _, element := range composite.Elts {
			if pair, ok := element.(*ast.KeyValueExpr); ok {
				values[fmt.Sprint(pair.Key)] = literal(pair.Value)
			}
		}
	}
	return values
}

func writeAnnotations(w io.Writer, root string) error {
	files, err := parseProduct(root)
	header(w, "Annotation", "Meaning")
	for _, file := range files {
		each(file, func(spec *ast.ValueSpec) {
			if name := spec.Names[0].Name; file.Name.Name == "v1beta1" && strings.HasPrefix(name, "Annotation") {
				row(w, code(literal(spec.Values[0])), withoutSubject(spec.Doc.Text(), name))
			}
		})
	}
	return err
}

var subjectVerb = regexp.MustCompile(`^,? (is |are )?`)

// withoutSubject turns Go's "Name is the x." into "The x."
func withoutSubject(comment, name string) string {
	if len(comment) <= len(name) || !strings.EqualFold(comment[:len(name)], name) || !subjectVerb.MatchString(comment[len(name):]) {
		return comment
	}
	rest := subjectVerb.ReplaceAllString(comment[len(name):], "")
	return strings.ToUpper(rest[:1]) + rest[1:]
}

var (
	reasonName  = regexp.MustCompile(`^[rR]eason[A-Z]`)
	reasonValue = regexp.MustCompile(`^[A-Z][A-Za-z0-9]+$`)
)

// reasons lists what conditions and faults can say: the constants that are named
// ReasonX or reasonX or have the type Reason, and the literals given to a field Reason.
func reasons(root string) ([]string, error) {
	files, err := parseProduct(root)
	var found []string
	for _, file := range files {
		each(file, func(spec *ast.ValueSpec) {
			for i, value := range spec.Values {
				if reasonName.MatchString(spec.Names[i].Name) || fmt.Sprint(spec.Type) == "Reason" {
					found = append(found, literal(value))
				}
			}
		})
		each(file, func(composite *ast.CompositeLit) { found = append(found, fields(composite)["Reason"]) })
	}
	slices.Sort(found)
	return slices.DeleteFunc(slices.Compact(found), func(reason string) bool { return !reasonValue.MatchString(reason) }), err
}

// goodReasons are those of conditions that are as they should be, and so need no cure.
var goodReasons = []string{"Accept", "Accepted", "Allocated", "Announced", "NotApplicable", "Programmed", "Ready", "Split"}

func writeReasons(w io.Writer, root string) error {
	all, err := reasons(root)
	var links []string
	for _, reason := range all {
		if !slices.Contains(goodReasons, reason) {
			links = append(links, fmt.Sprintf("[%s](troubleshooting.md#%s)", reason, strings.ToLower(reason)))
		}
	}
	fmt.Fprintln(w, strings.Join(links, ",\n")+".")
	return err
}

const metricPrefix = "lb_controller_"

type metric struct {
	name, kind, help string
	labels           []string
}

// metrics finds two forms: New...(XOpts{Name, Help}, labels), and a call of (name, help)
// whose labels are in the call, or in the function of the same file that it calls.
func metrics(root string) ([]metric, error) {
	files, err := parseProduct(root)
	var found []metric
	for _, file := range files {
		each(file, func(call *ast.CallExpr) {
			if len(call.Args) == 0 {
				return
			}
			if options := fields(call.Args[0]); strings.HasPrefix(options["Name"], metricPrefix) {
				kind := "unknown"
				each(call.Args[0].(*ast.CompositeLit).Type, func(s *ast.SelectorExpr) { kind = strings.TrimSuffix(s.Sel.Name, "Opts") })
				found = append(found, metric{options["Name"], strings.ToLower(kind), options["Help"], stringList(call)})
			} else if name := literal(call.Args[0]); strings.HasPrefix(name, metricPrefix) && len(call.Args) > 1 {
				m := metric{name, "gauge", literal(call.Args[1]), stringList(call)}
				if strings.HasSuffix(name, "_total") {
					m.kind = "counter"
				}
				each(file, func(helper *ast.FuncDecl) {
					if helper.Name.Name == fmt.Sprint(call.Fun) {
						m.labels = append(m.labels, stringList(helper)...)
					}
				})
				found = append(found, m)
			}
		})
	}
	slices.SortFunc(found, func(a, b metric) int { return cmp.Compare(a.name, b.name) })
	return found, err
}

// stringList is the elements of the []string literals within a node.
func stringList(node ast.Node) (list []string) {
	each(node, func(composite *ast.CompositeLit) {
		if slice, ok := composite.Type.(*ast.ArrayType); ok && fmt.Sprint(slice.Elt) == "string" {
			for _, element := range composite.Elts {
				list = append(list, literal(element))
			}
		}
	})
	return list
}

func writeMetrics(w io.Writer, root string) error {
	all, err := metrics(root)
	header(w, "Metric", "Type", "Labels", "Meaning")
	for _, m := range all {
		row(w, code(m.name), m.kind, code(m.labels...), m.help)
	}
	return err
}
