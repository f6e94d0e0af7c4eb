# mosh logs in by SSH, then moves to a UDP port that the server picks.
#
#   kubectl create secret generic mosh --from-file=keys=$HOME/.ssh/id_ed25519.pub
#   mosh guest@ADDRESS
apiVersion: v1
kind: Service
metadata:
  name: mosh
  annotations:
    lb-controller.dev/ports: 60000-61000/udp
spec:
  type: LoadBalancer
  selector: {app: mosh}
  ports:
    - {name: ssh, port: 22}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: mosh
spec:
  replicas: 1
  selector:
    matchLabels: {app: mosh}
  template:
    metadata:
      labels: {app: mosh}
    spec:
      containers:
        - name: mosh
          image: debian:12-slim
          workingDir: /srv
          env:
            - name: KEYS
              valueFrom: {secretKeyRef: {name: mosh, key: keys}}
          securityContext:
            capabilities: {add: [SYS_CHROOT, AUDIT_WRITE]}
          command: [sh, -ec]
          args:
            - |
              apt-get update && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends openssh-server mosh
              useradd --create-home --password '*' guest
              mkdir -p /run/sshd /home/guest/.ssh
              echo "$KEYS" >/home/guest/.ssh/authorized_keys
              exec /usr/sbin/sshd -D -e -o PasswordAuthentication=no
