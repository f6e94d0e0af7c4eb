# Samba with RPC over TCP. The endpoint mapper on 135 sends clients to ports in 49152-65535.
#
#   smbclient -N //ADDRESS/public
apiVersion: v1
kind: Service
metadata:
  name: samba
  annotations:
    lb-controller.dev/ports: 49152-65535/tcp
spec:
  type: LoadBalancer
  loadBalancerSourceRanges: [192.0.2.0/24]
  selector: {app: samba}
  ports:
    - {name: smb, port: 445}
    - {name: endpoint-mapper, port: 135}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: samba
spec:
  replicas: 1
  selector:
    matchLabels: {app: samba}
  template:
    metadata:
      labels: {app: samba}
    spec:
      containers:
        - name: samba
          image: debian:12-slim
          workingDir: /srv
          command: [sh, -ec]
          args:
            - |
              apt-get update && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends samba
              mkdir -p public /run/samba
              cat >/etc/samba/smb.conf <<END
              [global]
              map to guest = bad user
              rpc start on demand helpers = no
              [public]
              path = /srv/public
              guest ok = yes
              END
              /usr/libexec/samba/samba-dcerpcd --libexec-rpcds --daemon
              exec smbd --foreground --no-process-group --debug-stdout
