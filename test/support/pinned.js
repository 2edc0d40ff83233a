/** The two parts of the budget's `pinnedBytes`, while only one device has queues. */
const { budget } = require('../..');
const { driverOf } = require('../../dist/lib/drivers/driver');
const { quirksOf } = require('../../dist/lib/drivers/quirks');

function pinnedForQueues(device) {
  return quirksOf(driverOf(device)).pinsQueues ? budget.usage().queueBytes.used : 0;
}

const pinnedForRegions = (device) => budget.usage().pinnedBytes.used - pinnedForQueues(device);

module.exports = { pinnedForQueues, pinnedForRegions };
