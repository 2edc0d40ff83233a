#!/usr/bin/env node
import { runAsProcess } from './process';

void runAsProcess(process.argv.slice(2));
