package script

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	kyaml "k8s.io/apimachinery/pkg/util/yaml"
	"sigs.k8s.io/yaml"

	"github.com/lb-controller/lb-controller/api/v1beta1"
	"github.com/lb-controller/lb-controller/internal/config"
)

// This file has the commands with which a user changes objects.

func (s *script) apply(args []string) error {
	if len(args) == 1 {
		text, err := s.readFile(args[0])
		if err != nil {
			return err
		}
		return s.applyDocuments(text)
	}
	kind, theirs := strings.CutSuffix(args[0], metalLB)
	version, k := v1beta1.GroupVersion.String(), parseKey(args[0], args[1])
	if theirs {
		version = config.MetalLBGroup + "/v1beta1"
	}
	if theirs && kind == config.KindPeer {
		version = config.MetalLBGroup + "/v1beta2"
	}
	return s.applyDocument(fmt.Appendf(nil, "{apiVersion: %s, kind: %s, metadata: {namespace: %q, name: %q}, spec: {%s}}",
		version, kind, k.Namespace, k.Name, strings.Join(args[2:], ", ")))
}

func (s *script) applyDocuments(text []byte) error {
	documents := kyaml.NewYAMLReader(bufio.NewReader(bytes.NewReader(text)))
	for {
		document, err := documents.Read()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err == nil {
			err = s.applyDocument(document)
		}
		if err != nil {
			return err
		}
	}
}

func (s *script) applyDocument(document []byte) error {
	text, err := yaml.YAMLToJSONStrict(document)
	if err != nil || string(text) == "null" {
		return err
	}
	var untyped unstructured.Unstructured
	if err := untyped.UnmarshalJSON(text); err != nil {
		return err
	}
	o, err := decode(kindOf(&untyped), text)
	if err != nil {
		return err
	}
	return s.put(o)
}

// put keeps what others have added to an object, as kubectl apply does.
func (s *script) put(o object) error {
	if stored := s.api.objects[kindOf(o)][keyOf(o)]; stored != nil {
		o.SetFinalizers(stored.GetFinalizers())
		if assigned, has := stored.GetAnnotations()[v1beta1.AnnotationAssignedPorts]; has {
			metav1.SetMetaDataAnnotation(&o.(*corev1.Service).ObjectMeta, v1beta1.AnnotationAssignedPorts, assigned)
		}
	}
	_, err := s.api.put(o)
	return err
}

// annotationKey completes one of our own keys.
func annotationKey(name string) string {
	if strings.Contains(name, "/") {
		return name
	}
	return v1beta1.GroupVersion.Group + "/" + name
}

func (s *script) service(args []string) error {
	k := parseKey("Service", args[0])
	service := &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Namespace: k.Namespace, Name: k.Name},
		Spec: corev1.ServiceSpec{
			Type: corev1.ServiceTypeLoadBalancer, Selector: map[string]string{"app": k.Name}, Ports: []corev1.ServicePort{{Name: "80-tcp", Port: 80}},
		},
	}
	for _, setting := range args[1:] {
		name, value, _ := strings.Cut(setting, "=")
		var err error
		switch field, inSpec := strings.CutPrefix(name, "spec."); {
		case name == "spec.ports" && !strings.HasPrefix(value, "["):
			service.Spec.Ports, err = parseServicePorts(value)
		case inSpec:
			if field == "ports" {
				service.Spec.Ports = nil
			}
			err = yaml.UnmarshalStrict([]byte(field+": "+value), &service.Spec)
		case value != "":
			metav1.SetMetaDataAnnotation(&service.ObjectMeta, annotationKey(name), value)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", setting, err)
		}
	}
	return s.put(service)
}

func parseServicePorts(text string) (parsed []corev1.ServicePort, err error) {
	for entry := range strings.SplitSeq(text, ",") {
		protocol, port, err := parsePort(entry)
		if err != nil {
			return nil, err
		}
		parsed = append(parsed, corev1.ServicePort{Name: strings.Replace(entry, "/", "-", 1), Protocol: corev1.Protocol(protocol), Port: int32(port)})
	}
	return parsed, nil
}

// metadata sets the annotations or the labels that are given as key=value. An empty value removes one.
func (s *script) metadata(kind, name, field string, settings []string, complete func(string) string) error {
	values := map[string]*string{}
	for _, setting := range settings {
		name, value, _ := strings.Cut(setting, "=")
		if values[complete(name)] = nil; value != "" {
			values[complete(name)] = &value
		}
	}
	_, err := s.api.patch(kind, parseKey(kind, name), fmt.Appendf(nil, `{"metadata": {%q: %s}}`, field, encode(values)), false)
	return err
}

func (s *script) annotate(args []string) error {
	return s.metadata("Service", args[0], "annotations", args[1:], annotationKey)
}

func (s *script) label(args []string) error {
	return s.metadata(args[0], args[1], "labels", args[2:], func(name string) string { return name })
}

func (s *script) patch(args []string) error {
	patch, err := yaml.YAMLToJSONStrict([]byte("{" + args[2] + "}"))
	if err == nil {
		status := strings.HasPrefix(args[2], "status:") && !kinds[args[0]].plainStatus
		_, err = s.api.patch(args[0], parseKey(args[0], args[1]), patch, status)
	}
	return err
}

func (s *script) find(kind, name string) (object, error) {
	if o := s.api.objects[kind][parseKey(kind, name)]; o != nil {
		return o, nil
	}
	return nil, refusal{fmt.Errorf("there is no %s %s", kind, name)}
}

func (s *script) delete(args []string) error {
	for _, name := range args[1:] {
		o, err := s.find(args[0], name)
		if err == nil {
			err = s.api.delete(o)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

var ordinal = regexp.MustCompile(`-\d+$`)

func (s *script) pod(args []string) error {
	k, settings := parseKey("Pod", args[0]), args[1:]
	pod := get[*corev1.Pod](s.api, k)
	if n := s.node(args[1]); pod == nil && n != nil {
		pod, settings = n.newPod(k), append([]string{"ready"}, args[2:]...)
	} else if pod == nil {
		return fmt.Errorf("there is neither a pod %s nor a node %s", args[0], args[1])
	}
	pod = clone(pod)
	terminates := false
	for _, setting := range settings {
		name, value, _ := strings.Cut(setting, "=")
		port, err := strconv.ParseInt(value, 10, 32)
		container := &pod.Spec.Containers[0]
		switch {
		case name == "ready":
			pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}
		case name == "unready":
			pod.Status.Conditions = nil
		case name == "terminating":
			terminates = true
		case err != nil:
			return fmt.Errorf("a pod cannot be %q", setting)
		case name == "hostPort":
			container.Ports = append(container.Ports, corev1.ContainerPort{ContainerPort: int32(port), HostPort: int32(port), Protocol: corev1.ProtocolTCP})
		default:
			container.Ports = append(container.Ports, corev1.ContainerPort{Name: name, ContainerPort: int32(port)})
		}
	}
	stored, err := s.api.put(pod)
	if err == nil && terminates {
		s.api.markDeleted(stored)
	}
	return err
}

// backUp prints a kind's objects as a backup tool restores them: with no UID, version or status.
func (s *script) backUp(args []string) error {
	for _, kind := range args {
		for _, stored := range s.api.list(kind) {
			o := clone(stored)
			copyPart(o, kinds[kind].blank(), "Status")
			o.SetUID("")
			o.SetResourceVersion("")
			if err := s.printObject(o); err != nil {
				return err
			}
			fmt.Fprintln(s.out, "---")
		}
	}
	return nil
}

func (s *script) printObject(o object) error {
	if o.GetObjectKind().GroupVersionKind().Empty() {
		o = clone(o)
		o.GetObjectKind().SetGroupVersionKind(v1beta1.GroupVersion.WithKind(kindOf(o)))
	}
	text, err := yaml.Marshal(o)
	if err == nil {
		_, err = s.out.Write(text)
	}
	return err
}
