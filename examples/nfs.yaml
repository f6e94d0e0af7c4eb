# NFS version 3. The port mapper on 111 sends clients to ports that the kernel picked for the
# mount and lock services, so the pod's whole ephemeral range is open, to the LAN only.
#
#   mount -t nfs -o vers=3 ADDRESS:/srv/share /mnt
apiVersion: v1
kind: Service
metadata:
  name: nfs
  annotations:
    lb-controller.dev/ports: 111/tcp+udp, 2049/tcp+udp, 32768-60999/tcp+udp
spec:
  type: LoadBalancer
  loadBalancerSourceRanges: [192.0.2.0/24]
  selector: {app: nfs}
  ports:
    - {name: nfs, port: 2049}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: nfs
spec:
  replicas: 1
  selector:
    matchLabels: {app: nfs}
  template:
    metadata:
      labels: {app: nfs}
    spec:
      containers:
        - name: nfs
          image: debian:12-slim
          workingDir: /srv
          securityContext:
            capabilities: {add: [DAC_READ_SEARCH]}
          volumeMounts:
            - {name: share, mountPath: /srv/share}
          command: [sh, -ec]
          args:
            - |
              apt-get update && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends nfs-ganesha nfs-ganesha-vfs netbase
              mkdir -p share /run/ganesha
              ln -sf /proc/mounts /etc/mtab
              cat >ganesha.conf <<END
              NFS_CORE_PARAM { Protocols = 3; }
              EXPORT { Export_Id = 1; Path = /srv/share; Protocols = 3; Access_Type = RO; FSAL { Name = VFS; } }
              END
              rpcbind
              exec ganesha.nfsd -F -L STDERR -f /srv/ganesha.conf
      volumes:
        - {name: share, emptyDir: {}}
