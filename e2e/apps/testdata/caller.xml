<?xml version="1.0" encoding="ISO-8859-1" ?>
<!-- Calls, plays the file "audio" once, logs the callee's tag and media port, and hangs up. -->
<scenario name="caller">
  <send retrans="500"><![CDATA[
    INVITE sip:pbx@lab.test SIP/2.0
    Via: SIP/2.0/[transport] [local_ip]:[local_port];branch=[branch]
    From: <sip:caller@lab.test>;tag=[pid]
    To: <sip:pbx@lab.test>
    Call-ID: [call_id]
    CSeq: 1 INVITE
    Content-Type: application/sdp
    Content-Length: [len]

    v=0
    o=- 1 1 IN IP[media_ip_type] [address]
    s=-
    c=IN IP[media_ip_type] [address]
    t=0 0
    m=audio [rtpstream_audio_port] RTP/AVP 8
  ]]></send>
  <recv response="180" optional="true"/>
  <recv response="200">
    <action>
      <ereg regexp="To:[^;]*;tag=([A-Za-z0-9-]+)" search_in="msg" check_it="true" assign_to="match,pod"/>
      <ereg regexp="m=audio ([0-9]+)" search_in="msg" check_it="true" assign_to="match,port"/>
      <log message="[$pod] [$port]"/>
    </action>
  </recv>
  <send><![CDATA[
    ACK sip:pbx@lab.test SIP/2.0
    Via: SIP/2.0/[transport] [local_ip]:[local_port];branch=[branch]
    [last_From:]
    [last_To:]
    Call-ID: [call_id]
    CSeq: 1 ACK
    Content-Length: 0
  ]]></send>
  <nop><action><exec rtp_stream="audio,1,8"/></action></nop>
  <pause milliseconds="2500"/>
  <send retrans="500"><![CDATA[
    BYE sip:pbx@lab.test SIP/2.0
    Via: SIP/2.0/[transport] [local_ip]:[local_port];branch=[branch]
    [last_From:]
    [last_To:]
    Call-ID: [call_id]
    CSeq: 2 BYE
    Content-Length: 0
  ]]></send>
  <recv response="200"/>
</scenario>
