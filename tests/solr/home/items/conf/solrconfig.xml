<config>
  <luceneMatchVersion>LATEST</luceneMatchVersion>
  <updateHandler class="solr.DirectUpdateHandler2"><updateLog/></updateHandler>
  <requestHandler name="/select" class="solr.SearchHandler"/>
  <queryParser name="ltr" class="org.apache.solr.ltr.search.LTRQParserPlugin"/>
  <updateProcessor name="tolerant" class="solr.TolerantUpdateProcessorFactory"/>
</config>
