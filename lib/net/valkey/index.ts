/// <reference lib="esnext.disposable" preserve="true" />
export { Connector, type ConnectorClass } from './connector';
export { connect } from './socket';
